// SPDX-License-Identifier: GPL-2.0
/*
 * Writes files, prints what the filesystem acknowledged, and later checks it.
 *
 *   crashprobe write DIRECTORY EPOCH SEED   until it is killed
 *   crashprobe lie DIRECTORY EPOCH SEED     claims to sync, and does not
 *   crashprobe check DIRECTORY <LEDGER      exits with 1 if anything is lost
 *
 * A line of the ledger is "ack METHOD FIRST_PAGE PAGES VERSION PATH". Versions
 * only rise, given a higher EPOCH for each run in a directory. Every word holds
 * its version and its place, so a write that a crash tore at any word is told
 * from lost or misplaced data.
 */
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "chaos.h"

#define MAX_PAGES (8 * WINDOW_PAGES)
#define MAX_BATCH 8
#define EPOCH_SHIFT 18
#define LOSSES_SHOWN 5

enum method {
	MSYNC,
	FSYNC,
	FDATASYNC,
	OPEN_SYNC,
	NR_METHODS
};

static const char *const method_names[] = { "msync", "fsync", "fdatasync",
					    "O_SYNC" };

struct run {
	unsigned int first, pages, version;
};

struct file {
	const char *name;
	void (*step)(struct file *file);
	/* Sized first and mapped, or else grown by write(). */
	bool mapped;
	bool stores;
	unsigned int pages, longest_run, pause_us;

	char path[PATH_MAX];
	int fd, sync_fd;
	uint64_t *map, *buffer;
	unsigned int seed, version, next_page;
	/* Of each page: the last written, or in a check the last acknowledged. */
	unsigned int versions[MAX_PAGES];
};

static void overwrite(struct file *file);
static void append(struct file *file);
static void replace(struct file *file);

static struct file files[] = {
	/* Dirties enough for the daemon to write back. */
	{ "dense", overwrite, true, true, 4 * WINDOW_PAGES, 384, 2000 },
	/* Gets huge windows split. */
	{ "sparse", overwrite, true, true, MAX_PAGES, 1, 2000 },
	/* Is only read through its mapping, so any policy promotes it. */
	{ "loaded", overwrite, true, false, 4 * WINDOW_PAGES, 1, 10000 },
	{ "appended", append, false, false, 3 * WINDOW_PAGES, 32, 2000 },
	{ "replaced", replace, false, false, 4, 4, 10000 },
};

static int directory;
static bool lying;

static uint64_t word_of(const struct file *file, uint64_t index,
			unsigned int version)
{
	uint64_t place = (uint64_t)(file - files + 1) << 24 | index;

	return place << 32 | version;
}

static void fill(const struct file *file, uint64_t *to, struct run run)
{
	for (uint64_t i = 0; i < run.pages * PAGE_WORDS; i++)
		to[i] = word_of(file, run.first * PAGE_WORDS + i, run.version);
}

static void write_run(struct file *file, int fd, struct run run)
{
	size_t size = run.pages * PAGE;

	fill(file, file->buffer, run);
	if (must(pwrite(fd, file->buffer, size, run.first * PAGE)) !=
	    (long)size)
		errx(CALL_FAILED, "%s: short write", file->path);
}

/* One write() to a line, so that several writers can share a ledger. */
static void acknowledge(const struct file *file, const char *method,
			struct run run)
{
	must(dprintf(STDOUT_FILENO, "ack %s %u %u %u %s\n", method, run.first,
		     run.pages, run.version, file->path));
}

/*
 * A call may fail for want of the daemon, and then promises nothing. FUSE gives
 * EIO for a request that it was copying to or from the daemon as that died.
 */
static bool answered(int result, const char *call)
{
	if (result < 0 && errno != ENOTCONN && errno != ECONNABORTED &&
	    errno != EIO)
		err(CALL_FAILED, "%s", call);
	return result >= 0;
}

static bool make_durable(struct file *file, enum method method)
{
	if (lying || method == OPEN_SYNC)
		return true;
	if (method == MSYNC)
		return !must(msync(file->map, file->pages * PAGE, MS_SYNC));
	return answered(method == FSYNC ? fsync(file->fd) : fdatasync(file->fd),
			method_names[method]);
}

/* While the machine runs, even what was never synced must read back exactly. */
static void load(struct file *file, unsigned int page)
{
	uint64_t index = page * PAGE_WORDS + pick(&file->seed, PAGE_WORDS);
	uint64_t found = ((volatile uint64_t *)file->map)[index];
	unsigned int version = file->versions[page];

	if (version && found != word_of(file, index, version))
		errx(WRONG_DATA, "%s: page %u maps as %#lx, not version %#x",
		     file->path, page, found, version);
}

static void overwrite(struct file *file)
{
	enum method method = pick(&file->seed, lying ? OPEN_SYNC : NR_METHODS);
	unsigned int count = 1 + pick(&file->seed, MAX_BATCH);
	struct run batch[MAX_BATCH];

	for (unsigned int i = 0; i < count; i++) {
		struct run *run = &batch[i];

		run->pages = 1 + pick(&file->seed, file->longest_run);
		run->first = pick(&file->seed, file->pages - run->pages + 1);
		run->version = ++file->version;
		load(file, run->first);
		if (method == OPEN_SYNC)
			write_run(file, file->sync_fd, *run);
		else if (file->stores && pick(&file->seed, 4))
			fill(file, file->map + run->first * PAGE_WORDS, *run);
		else
			write_run(file, file->fd, *run);
		for (unsigned int j = 0; j < run->pages; j++)
			file->versions[run->first + j] = run->version;
	}

	/* The daemon gets its chance at the dirty pages. */
	usleep(file->pause_us);
	for (unsigned int page = 0; !file->stores && page < file->pages; page++)
		load(file, page);
	if (make_durable(file, method))
		for (unsigned int i = 0; i < count; i++)
			acknowledge(file, method_names[method], batch[i]);
}

/* Goes round again once the file has its full size. */
static void append(struct file *file)
{
	enum method method = pick(&file->seed, 2) ? FSYNC : FDATASYNC;
	struct run run = { file->next_page % file->pages,
			   1 + pick(&file->seed, file->longest_run),
			   ++file->version };

	run.pages = MIN(run.pages, file->pages - run.first);
	file->next_page = run.first + run.pages;
	write_run(file, file->fd, run);
	if (make_durable(file, method))
		acknowledge(file, method_names[method], run);
}

/* Saves as an editor does. Each step but the write goes through the daemon. */
static void replace(struct file *file)
{
	struct run run = { 0, file->pages, ++file->version };
	int fd = openat(directory, "new", O_WRONLY | O_CREAT | O_TRUNC, 0644);

	if (!answered(fd, "open"))
		return;
	write_run(file, fd, run);
	if (answered(fsync(fd), "fsync") &&
	    answered(renameat(directory, "new", directory, file->name),
		     "rename") &&
	    answered(fsync(directory), "fsync"))
		acknowledge(file, "rename", run);
	answered(close(fd), "close");
}

static void *keep_writing(void *argument)
{
	struct file *file = argument;

	for (;;) {
		file->step(file);
		usleep(file->pause_us);
	}
	return NULL;
}

static void open_file(struct file *file)
{
	size_t size = file->pages * PAGE;
	struct stat st;

	file->buffer = malloc(file->longest_run * PAGE);
	if (!file->buffer)
		err(CALL_FAILED, "malloc");
	if (file->step == replace)
		return;
	file->fd = must(open(file->path, O_RDWR | O_CREAT, 0644));
	must(fstat(file->fd, &st));
	file->next_page = st.st_size / PAGE;
	if (file->mapped) {
		must(ftruncate(file->fd, size));
		file->sync_fd = must(open(file->path, O_WRONLY | O_SYNC));
		file->map = (void *)must(mmap(
			NULL, size, PROT_READ | (file->stores ? PROT_WRITE : 0),
			MAP_SHARED, file->fd, 0));
	}
	must(fsync(file->fd));
}

static void write_files(unsigned int epoch, unsigned int seed)
{
	for (struct file *file = files; file < files + COUNT(files); file++) {
		file->version = epoch << EPOCH_SHIFT;
		file->seed = rand_r(&seed);
		open_file(file);
	}
	must(fsync(directory));
	for (size_t i = 0; i < COUNT(files); i++)
		if (!lying || files[i].step != replace)
			start_thread(keep_writing, &files[i]);
	pause();
}

static void read_ledger(void)
{
	char line[2 * PATH_MAX];

	while (fgets(line, sizeof(line), stdin)) {
		char *rest = line;
		struct run run;

		/* A power cut may leave half a line. */
		if (strcmp(strsep(&rest, " "), "ack") != 0 || !rest ||
		    !strchr(rest, '\n'))
			continue;
		strsep(&rest, " ");
		run.first = number(strsep(&rest, " "));
		run.pages = number(strsep(&rest, " "));
		run.version = number(strsep(&rest, " "));
		rest = strsep(&rest, "\n");
		if (run.first + run.pages > MAX_PAGES)
			errx(CALL_FAILED, "the ledger is damaged");
		for (size_t i = 0; i < COUNT(files); i++)
			if (!strcmp(rest, files[i].path))
				for (unsigned int j = 0; j < run.pages; j++)
					files[i].versions[run.first + j] =
						run.version;
	}
}

/* A word is what was acknowledged, or what a later write put there. */
static bool page_is_whole(const struct file *file, unsigned int page,
			  const uint64_t *words)
{
	unsigned int acknowledged = file->versions[page];

	for (uint64_t i = 0; i < PAGE_WORDS; i++) {
		unsigned int version = words[i];

		if (!words[i] && !acknowledged)
			continue;
		if (version < acknowledged ||
		    words[i] != word_of(file, page * PAGE_WORDS + i, version))
			return false;
	}
	return true;
}

static int check_files(void)
{
	static uint64_t contents[MAX_PAGES][PAGE_WORDS];
	unsigned long checked = 0, lost = 0;

	read_ledger();
	for (struct file *file = files; file < files + COUNT(files); file++) {
		int fd = open(file->path, O_RDONLY);
		long size = 0;

		if (fd >= 0)
			size = must(read(fd, contents, sizeof(contents)));
		else if (errno != ENOENT)
			err(CALL_FAILED, "%s", file->path);
		memset((char *)contents + size, 0,
		       MAX((long)(file->pages * PAGE) - size, 0));

		for (unsigned int page = 0; page < file->pages; page++) {
			checked += file->versions[page] != 0;
			if (!page_is_whole(file, page, contents[page]) &&
			    lost++ < LOSSES_SHOWN)
				warnx("%s: page %u is not version %#x or later; it starts with %#lx",
				      file->path, page, file->versions[page],
				      contents[page][0]);
		}
	}
	if (lost)
		errx(WRONG_DATA, "%lu pages are lost", lost);
	printf("%lu\n", checked);
	return 0;
}

int main(int argc, char **argv)
{
	bool check = argc == 3 && !strcmp(argv[1], "check");

	if (!check && argc != 5)
		errx(CALL_FAILED, "see the top of crashprobe.c for the usage");
	directory = must(open(argv[2], O_RDONLY | O_DIRECTORY));
	for (size_t i = 0; i < COUNT(files); i++)
		snprintf(files[i].path, PATH_MAX, "%s/%s", argv[2],
			 files[i].name);
	if (check)
		return check_files();
	lying = !strcmp(argv[1], "lie");
	write_files(number(argv[3]), number(argv[4]));
	return CALL_FAILED;
}
