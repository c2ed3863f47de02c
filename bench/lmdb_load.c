// SPDX-License-Identifier: GPL-2.0
/*
 * An ordinary LMDB client. It gives the kernel no hint and knows nothing of
 * huge pages. Every value that it gets is checked.
 */
#include <endian.h>
#include <err.h>
#include <lmdb.h>
#include <stdlib.h>
#include <string.h>

#include "bench/steps.h"

#define VALUE_WORDS 12
#define RECORDS_PER_COMMIT 100000

static MDB_env *env;

static void must(int status, const char *what)
{
	if (status)
		errx(EXIT_FAILURE, "%s: %s", what, mdb_strerror(status));
}

static void make_value(uint64_t record, uint64_t value[VALUE_WORDS])
{
	for (unsigned int i = 0; i < VALUE_WORDS; i++)
		value[i] = record * VALUE_WORDS + i;
}

/* Begins a transaction, and returns how many records it sees. */
static uint64_t begin(unsigned int flags, MDB_txn **txn, MDB_dbi *dbi)
{
	MDB_stat stat;

	must(mdb_txn_begin(env, NULL, flags, txn), "begin");
	must(mdb_dbi_open(*txn, NULL, 0, dbi), "open the database");
	must(mdb_stat(*txn, *dbi, &stat), "count the records");
	return stat.ms_entries;
}

static void put(MDB_txn *txn, MDB_dbi dbi, uint64_t record, unsigned int flags)
{
	uint64_t name = htobe64(record);
	uint64_t words[VALUE_WORDS];
	MDB_val key = { sizeof(name), &name };
	MDB_val value = { sizeof(words), words };

	make_value(record, words);
	must(mdb_put(txn, dbi, &key, &value, flags), "put");
}

/* open MAP_SIZE WRITEMAP FILE */
static int64_t step_open(const struct step_args *args)
{
	unsigned int flags = MDB_NOSUBDIR;

	if (args->number[1])
		flags |= MDB_WRITEMAP;
	must(mdb_env_create(&env), "create the environment");
	must(mdb_env_set_mapsize(env, args->number[0]), "set the map's size");
	must(mdb_env_open(env, args->text, flags, 0644), args->text);
	return 0;
}

/* append COUNT: returns how many bytes of the file are in use afterwards. */
static int64_t step_append(const struct step_args *args)
{
	uint64_t left = args->number[0];
	MDB_envinfo info;
	MDB_stat stat;

	while (left) {
		MDB_txn *txn;
		MDB_dbi dbi;
		uint64_t record = begin(0, &txn, &dbi);

		for (int i = 0; left && i < RECORDS_PER_COMMIT; i++, left--)
			put(txn, dbi, record++, MDB_APPEND);
		must(mdb_txn_commit(txn), "commit");
	}
	must(mdb_env_info(env, &info), "find the last page");
	must(mdb_env_stat(env, &stat), "find the page size");
	return (int64_t)(info.me_last_pgno + 1) * stat.ms_psize;
}

/*
 * commits COUNT SEED: each writes one random record anew, which copies its path
 * through the tree. A get with the same numbers visits the same records.
 */
static int64_t step_commits(const struct step_args *args)
{
	uint64_t state = args->number[1];

	for (uint64_t i = 0; i < args->number[0]; i++) {
		MDB_txn *txn;
		MDB_dbi dbi;
		uint64_t records = begin(0, &txn, &dbi);

		put(txn, dbi, steps_random(&state, records), 0);
		must(mdb_txn_commit(txn), "commit");
	}
	return 0;
}

/* get COUNT SEED: looks up random keys, and returns how many were wrong. */
static int64_t step_get(const struct step_args *args)
{
	uint64_t state = args->number[1];
	int64_t wrong = 0;
	MDB_txn *txn;
	MDB_dbi dbi;
	uint64_t records = begin(MDB_RDONLY, &txn, &dbi);

	for (uint64_t i = 0; i < args->number[0]; i++) {
		uint64_t record = steps_random(&state, records);
		uint64_t name = htobe64(record);
		uint64_t words[VALUE_WORDS];
		MDB_val key = { sizeof(name), &name };
		MDB_val value;

		must(mdb_get(txn, dbi, &key, &value), "get");
		make_value(record, words);
		wrong += value.mv_size != sizeof(words) ||
			 memcmp(value.mv_data, words, sizeof(words)) != 0;
	}
	mdb_txn_abort(txn);
	return wrong;
}

int main(void)
{
	static const struct step steps[] = {
		{ "open", 2, step_open },
		{ "append", 1, step_append },
		{ "commits", 2, step_commits },
		{ "get", 2, step_get },
		{ 0 },
	};

	return steps_serve(steps);
}
