// SPDX-License-Identifier: GPL-2.0
#include "daemon/window.h"

#include "daemon/util.h"

#define DENSE_PAGES (HMD_WINDOW_PAGES * 3 / 4)

static void inherit(struct hmd_window *window, const struct hmd_window *old)
{
	window->fresh = window->present > old->present;
	window->dense = old->dense;
	window->run = old->run;
	if (!window->huge) {
		window->attempts = old->attempts;
		window->retry_at = old->retry_at;
	}
}

/*
 * One touch maps all of a huge window, so it proves nothing of how much was
 * used. Huge windows carry a run on, but only a small one can start it.
 */
static bool extends_run(const struct hmd_window *window, bool trusting)
{
	return trusting || window->dense || (window->huge && window->run);
}

static void trace_runs(GArray *windows, bool trusting,
		       struct hmd_census *census)
{
	for (size_t i = 0; i < windows->len; i++) {
		struct hmd_window *window = hmd_window_of(windows, i);
		struct hmd_window *next = window + 1;

		if (i + 1 < windows->len && next->index == window->index + 1) {
			next->run = extends_run(window, trusting) ?
					    MIN(window->run + 1, UINT16_MAX) :
					    0;
		} else if (window->fresh && (window->run || trusting)) {
			window->frontier = true;
			census->frontiers++;
		}
	}
}

struct hmd_census hmd_windows_follow(GArray *before, GArray *after,
				     bool trusting)
{
	struct hmd_census census = { .touched = after->len };
	size_t at = 0;

	for (size_t i = 0; i < after->len; i++) {
		struct hmd_window *window = hmd_window_of(after, i);
		static const struct hmd_window untouched;
		const struct hmd_window *old = &untouched;

		while (at < before->len &&
		       hmd_window_of(before, at)->index < window->index)
			at++;
		if (at < before->len &&
		    hmd_window_of(before, at)->index == window->index)
			old = hmd_window_of(before, at);

		inherit(window, old);
		if (!window->huge && window->present >= DENSE_PAGES)
			window->dense = true;
		census.huge += window->huge;
		census.fresh += window->fresh;
		census.newly_huge += window->huge && !old->huge;
	}
	trace_runs(after, trusting, &census);
	return census;
}
