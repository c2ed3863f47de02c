// SPDX-License-Identifier: GPL-2.0
#include "daemon/extents/plan.h"

#include "daemon/util.h"

#define WINDOW HMD_WINDOW_SIZE

/* Nothing is taken of the last tenth of a volume. */
#define RESERVE_DIVISOR 10
/* How far ahead of a growing file: as far as it has come, within these. */
#define MIN_LEAD (4 * WINDOW)
#define MAX_LEAD (512 * WINDOW)
/* A mapping that has filled this share of its file is taken to fill it all. */
#define FILLING_DIVISOR 32
#define MIN_FILLED (2 * WINDOW)
#define TOLERATED_PERCENT 1

GArray *hmd_ranges_new(void)
{
	return g_array_new(FALSE, FALSE, sizeof(struct hmd_range));
}

/* The index of the first range that ends at or after @offset. */
static size_t first_reaching(const GArray *ranges, uint64_t offset)
{
	size_t index = ranges->len;

	while (index && hmd_range_at(ranges, index - 1).end >= offset)
		index--;
	return index;
}

void hmd_ranges_add(GArray *ranges, struct hmd_range range)
{
	size_t at = first_reaching(ranges, range.start);

	if (range.start >= range.end)
		return;
	while (at < ranges->len &&
	       hmd_range_at(ranges, at).start <= range.end) {
		range.start = MIN(range.start, hmd_range_at(ranges, at).start);
		range.end = MAX(range.end, hmd_range_at(ranges, at).end);
		g_array_remove_index(ranges, at);
	}
	g_array_insert_val(ranges, at, range);
}

void hmd_ranges_remove(GArray *ranges, struct hmd_range range)
{
	g_autoptr(GArray) before = g_array_copy(ranges);

	g_array_set_size(ranges, 0);
	for (size_t i = 0; i < before->len; i++) {
		struct hmd_range left = hmd_range_at(before, i), right = left;

		left.end = MIN(left.end, range.start);
		right.start = MAX(right.start, range.end);
		hmd_ranges_add(ranges, left);
		hmd_ranges_add(ranges, right);
	}
}

uint64_t hmd_ranges_total(const GArray *ranges)
{
	uint64_t total = 0;

	for (size_t i = 0; i < ranges->len; i++)
		total += hmd_range_at(ranges, i).end -
			 hmd_range_at(ranges, i).start;
	return total;
}

uint64_t hmd_plan_room(uint64_t total, uint64_t free, uint64_t held)
{
	/* What is held never exceeds what is left for others. */
	uint64_t share = (free - MIN(held, free)) / 2;

	return MIN(share, free - MIN(total / RESERVE_DIVISOR, free));
}

static void add_whole_windows(GArray *ranges, uint64_t start, uint64_t end)
{
	hmd_ranges_add(ranges,
		       (struct hmd_range){ hmd_round_up(start, WINDOW),
					   hmd_round_down(end, WINDOW) });
}

GArray *hmd_plan_vacant(const GArray *layout, struct hmd_range range)
{
	GArray *vacant = hmd_ranges_new();
	uint64_t start = range.start;

	for (size_t i = hmd_layout_find(layout, start); i < layout->len; i++) {
		const struct hmd_extent *extent = hmd_extent_at(layout, i);

		if (extent->state == HMD_EXTENT_DELAYED)
			continue;
		add_whole_windows(vacant, start,
				  MIN(extent->offset, range.end));
		start = hmd_extent_end(extent);
	}
	add_whole_windows(vacant, start, range.end);
	return vacant;
}

/* What a file holds below its size. Delayed extents count as data. */
struct contents {
	uint64_t data;
	uint64_t data_end;
	/* The windows that hold any of it. */
	uint64_t spread;
};

static struct contents contents_of(const GArray *layout, uint64_t size)
{
	struct contents contents = {};

	for (size_t i = 0; i < layout->len; i++) {
		const struct hmd_extent *extent = hmd_extent_at(layout, i);
		uint64_t end = MIN(hmd_extent_end(extent), size);

		if (extent->state == HMD_EXTENT_UNWRITTEN ||
		    extent->offset >= size)
			continue;
		contents.data += end - extent->offset;
		contents.spread += hmd_round_up(end, WINDOW) -
				   MAX(hmd_round_down(extent->offset, WINDOW),
				       hmd_round_up(contents.data_end, WINDOW));
		contents.data_end = end;
	}
	return contents;
}

/* Topped up only once half of it is used, so that steps are few and large. */
static GArray *lead_from(const GArray *layout, uint64_t start, uint64_t basis,
			 uint64_t limit)
{
	uint64_t lead = CLAMP(basis, MIN_LEAD, MAX_LEAD);
	GArray *vacant = hmd_plan_vacant(
		layout, (struct hmd_range){ start, MIN(start + lead, limit) });

	if (vacant->len && hmd_range_at(vacant, 0).start > start + lead / 2)
		g_array_set_size(vacant, 0);
	return vacant;
}

static GArray *plan_sized(const GArray *layout, const struct hmd_growth *growth)
{
	uint64_t start = hmd_round_down(growth->old_size, WINDOW);
	uint64_t size = growth->size;
	g_autoptr(GArray) all = NULL;

	/* A small step is one of many. */
	if (size - start <= MIN(size, MAX_LEAD) / 2 ||
	    (growth->old_size && size - growth->old_size < WINDOW))
		return lead_from(layout, start, size, UINT64_MAX);

	/* A file that has grown once will again, through its last window. */
	if (growth->old_size)
		size = hmd_round_up(size, WINDOW);
	all = hmd_plan_vacant(layout, (struct hmd_range){ start, size });
	if (hmd_ranges_total(all) <= growth->room)
		return g_steal_pointer(&all);

	/* An upper bound, then. XFS carries on from an aligned beginning. */
	return lead_from(layout, MAX(contents_of(layout, size).data_end, start),
			 0, size);
}

static GArray *plan_stored_to(const GArray *layout,
			      const struct hmd_growth *growth)
{
	struct contents contents = contents_of(layout, growth->size);
	g_autoptr(GArray) all = NULL;

	if (contents.data < MIN_FILLED || contents.data < contents.spread / 2)
		return hmd_ranges_new();

	all = hmd_plan_vacant(layout, (struct hmd_range){ 0, growth->size });
	if (contents.data >= growth->size / FILLING_DIVISOR &&
	    hmd_ranges_total(all) <= growth->room)
		return g_steal_pointer(&all);
	if (contents.data < contents.data_end / 2)
		return hmd_ranges_new();
	return hmd_plan_vacant(
		layout,
		(struct hmd_range){
			0, MIN(contents.data_end + MIN(contents.data, MAX_LEAD),
			       growth->size) });
}

static GArray *plan_any(const GArray *layout, const struct hmd_growth *growth)
{
	uint64_t size = growth->size;

	if (size < WINDOW || size < growth->old_size)
		return hmd_ranges_new();
	if (growth->occasion == HMD_SIZED)
		return plan_sized(layout, growth);
	if (growth->occasion == HMD_STORED_TO)
		return plan_stored_to(layout, growth);
	if (contents_of(layout, size).data < size / 2)
		return hmd_ranges_new();
	return lead_from(layout, size, size, UINT64_MAX);
}

GArray *hmd_plan_growth(const GArray *layout, const struct hmd_growth *growth)
{
	g_autoptr(GArray) wanted = plan_any(layout, growth);
	uint64_t room = hmd_round_down(growth->room, WINDOW);
	GArray *granted = hmd_ranges_new();

	for (size_t i = 0; i < wanted->len; i++) {
		struct hmd_range range = hmd_range_at(wanted, i);

		range.end = range.start + MIN(range.end - range.start, room);
		room -= range.end - range.start;
		hmd_ranges_add(granted, range);
	}
	return granted;
}

GArray *hmd_plan_unused(const GArray *layout, const GArray *ours, uint64_t end)
{
	GArray *unused = hmd_ranges_new();

	for (size_t i = 0; i < ours->len; i++) {
		struct hmd_range range = hmd_range_at(ours, i);

		for (size_t at = hmd_layout_find(layout, range.start);
		     at < layout->len &&
		     hmd_extent_at(layout, at)->offset < range.end;
		     at++) {
			const struct hmd_extent *extent =
				hmd_extent_at(layout, at);
			struct hmd_range part = {
				MAX(extent->offset, range.start),
				MIN(hmd_extent_end(extent), range.end),
			};

			if (extent->state != HMD_EXTENT_UNWRITTEN)
				part.start = MAX(part.start, end);
			hmd_ranges_add(unused, part);
		}
	}
	return unused;
}

static uint64_t full_windows(const struct hmd_coverage *coverage)
{
	return hmd_misplaced(coverage) + coverage->windows[HMD_FIT_ALIGNED] +
	       coverage->windows[HMD_FIT_MIXED];
}

bool hmd_plan_rewrite(const struct hmd_coverage *coverage)
{
	return hmd_misplaced(coverage) * 100 >
	       full_windows(coverage) * TOLERATED_PERCENT;
}

bool hmd_plan_rewrite_at_once(const struct hmd_coverage *coverage)
{
	return hmd_misplaced(coverage) * 2 > full_windows(coverage);
}

int64_t hmd_plan_seek(const GArray *layout, uint64_t size, uint64_t offset,
		      bool data)
{
	if (offset >= size)
		return -ENXIO;

	for (size_t i = hmd_layout_find(layout, offset); i < layout->len; i++) {
		const struct hmd_extent *extent = hmd_extent_at(layout, i);

		if (extent->state == HMD_EXTENT_UNWRITTEN)
			continue;
		if (data && extent->offset < size)
			return (int64_t)MAX(extent->offset, offset);
		if (extent->offset > offset)
			break;
		offset = hmd_extent_end(extent);
	}
	return data ? -ENXIO : (int64_t)MIN(offset, size);
}
