// SPDX-License-Identifier: GPL-2.0
/*
 * Graph algorithms and a sort, written for memory that malloc() provides and
 * with no thought of storage. Each step returns a number that sums up its
 * result, for the driver to compare with a run that is all in memory.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "bench/steps.h"

/* Graph 500's R-MAT quadrants, in 256ths: 0.57, 0.19, 0.19 and 0.05. */
#define SOURCE_BIT_SET 0.24
#define TARGET_BIT_SET_IF_CLEAR 64
#define TARGET_BIT_SET_IF_SET 53
#define EDGES_PER_VERTEX 32
#define DAMPING 0.85f
#define UNREACHED UINT32_MAX

static uint32_t nr_vertices;
/* Compressed rows: the targets of v are at edges[rows[v]] to edges[rows[v + 1]]. */
static uint64_t *rows;
static uint32_t *edges;

static uint64_t *keys;
static uint64_t nr_keys;

/* Callers fail by exiting, so nothing is freed on the way. */
static void *allocate(size_t count, size_t size)
{
	void *memory = calloc(count, size);

	if (!memory)
		exit(ENOMEM);
	return memory;
}

static int64_t digest(const uint32_t *values)
{
	uint64_t sum = 0;

	for (uint32_t v = 0; v < nr_vertices; v++)
		sum = sum * 31 + values[v];
	return (int64_t)(sum >> 12);
}

static uint32_t draw_target(uint64_t *state, uint32_t source,
			    unsigned int scale)
{
	uint32_t target = 0;
	uint64_t dice = 0;

	for (unsigned int bit = 0; bit < scale; bit++, dice >>= 8) {
		unsigned int odds = source >> bit & 1 ? TARGET_BIT_SET_IF_SET :
							TARGET_BIT_SET_IF_CLEAR;

		if (bit % 5 == 0)
			dice = steps_random(state, 1ULL << 40);
		target |= (uint32_t)((dice & 0xff) < odds) << bit;
	}
	return target;
}

/* graph BYTES: drawn source by source, so that it needs no sorting. */
static int64_t step_graph(const struct step_args *args)
{
	uint64_t wanted = args->number[0] / sizeof(*edges);
	unsigned int scale =
		63 - __builtin_clzll(wanted / EDGES_PER_VERTEX | 2);
	double total = 0;
	uint64_t state = 1;

	nr_vertices = 1U << scale;
	rows = allocate(nr_vertices + 1UL, sizeof(*rows));
	edges = allocate(wanted + 1, sizeof(*edges));
	for (uint32_t v = 0; v < nr_vertices; v++) {
		double share = 1;

		for (unsigned int bit = 0; bit < scale; bit++)
			share *= v >> bit & 1 ? SOURCE_BIT_SET :
						1 - SOURCE_BIT_SET;
		total += share;
		rows[v + 1] = (uint64_t)(total * (double)wanted);
		for (uint64_t e = rows[v]; e < rows[v + 1]; e++)
			edges[e] = draw_target(&state, v, scale);
	}
	return (int64_t)rows[nr_vertices];
}

/* Level by level, each in vertex order. */
static int64_t step_bfs(const struct step_args *args)
{
	uint32_t *depth = allocate(nr_vertices, sizeof(*depth));
	bool grew = true;
	int64_t result;

	memset(depth, 0xff, nr_vertices * sizeof(*depth));
	depth[0] = 0;
	for (uint32_t level = 0; grew; level++) {
		grew = false;
		for (uint32_t v = 0; v < nr_vertices; v++) {
			for (uint64_t e = rows[v];
			     depth[v] == level && e < rows[v + 1]; e++) {
				if (depth[edges[e]] == UNREACHED) {
					depth[edges[e]] = level + 1;
					grew = true;
				}
			}
		}
	}
	result = digest(depth);
	free(depth);
	return result;
}

static uint32_t find_root(uint32_t *parent, uint32_t v)
{
	while (parent[v] != v)
		v = parent[v] = parent[parent[v]];
	return v;
}

static int64_t step_components(const struct step_args *args)
{
	uint32_t *parent = allocate(nr_vertices, sizeof(*parent));
	int64_t result;

	for (uint32_t v = 0; v < nr_vertices; v++)
		parent[v] = v;
	for (uint32_t v = 0; v < nr_vertices; v++) {
		for (uint64_t e = rows[v]; e < rows[v + 1]; e++) {
			uint32_t a = find_root(parent, v);
			uint32_t b = find_root(parent, edges[e]);

			if (a != b)
				parent[a > b ? a : b] = a > b ? b : a;
		}
	}
	for (uint32_t v = 0; v < nr_vertices; v++)
		parent[v] = parent[parent[v]];
	result = digest(parent);
	free(parent);
	return result;
}

/* pagerank ITERATIONS */
static int64_t step_pagerank(const struct step_args *args)
{
	float *rank = allocate(nr_vertices, sizeof(*rank));
	float *gained = allocate(nr_vertices, sizeof(*gained));
	double sum = 0;

	for (uint64_t round = 0; round < args->number[0]; round++) {
		for (uint32_t v = 0; v < nr_vertices; v++) {
			rank[v] = 1 - DAMPING + DAMPING * gained[v];
			gained[v] = 0;
		}
		for (uint32_t v = 0; v < nr_vertices; v++) {
			float share =
				rank[v] / (float)(rows[v + 1] - rows[v] ?: 1);

			for (uint64_t e = rows[v]; e < rows[v + 1]; e++)
				gained[edges[e]] += share;
		}
	}
	for (uint32_t v = 0; v < nr_vertices; v++)
		sum += (double)gained[v] * (v % 1000);
	free(rank);
	free(gained);
	return (int64_t)sum;
}

/* keys BYTES */
static int64_t step_keys(const struct step_args *args)
{
	uint64_t state = 2;

	nr_keys = args->number[0] / sizeof(*keys);
	keys = allocate(nr_keys, sizeof(*keys));
	for (uint64_t i = 0; i < nr_keys; i++)
		keys[i] = steps_random(&state, UINT64_MAX);
	return (int64_t)nr_keys;
}

static int compare_keys(const void *left, const void *right)
{
	uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;

	return (a > b) - (a < b);
}

/* glibc's qsort() is a merge sort, which allocates as much again. */
static int64_t step_sort(const struct step_args *args)
{
	uint64_t sum = 0;

	qsort(keys, nr_keys, sizeof(*keys), compare_keys);
	for (uint64_t i = 0; i < nr_keys; i++) {
		if (i && keys[i - 1] > keys[i])
			return -EILSEQ;
		sum += keys[i];
	}
	return (int64_t)(sum >> 12);
}

/* lookups COUNT: no page of the keys is worth more than its one word. */
static int64_t step_lookups(const struct step_args *args)
{
	uint64_t state = 3, sum = 0;

	for (uint64_t i = 0; i < args->number[0]; i++)
		sum += keys[steps_random(&state, nr_keys)];
	return (int64_t)(sum >> 12);
}

int main(void)
{
	static const struct step steps[] = {
		{ "graph", 1, step_graph },
		{ "bfs", 0, step_bfs },
		{ "components", 0, step_components },
		{ "pagerank", 1, step_pagerank },
		{ "keys", 1, step_keys },
		{ "sort", 0, step_sort },
		{ "lookups", 1, step_lookups },
		{ 0 },
	};

	return steps_serve(steps);
}
