// SPDX-License-Identifier: GPL-2.0
/*
 * Races page faults on a shared mapping against other calls on it or its file.
 *
 *   raceprobe FILE SEED MILLISECONDS RIVAL...
 *
 * Two threads keep storing to words of their own, checking them, and making the
 * windows fault anew. Each rival has a thread too. The probe prints "started"
 * once it needs no more names, runs for the given time and until its standard
 * input ends, and exits with 1 if a word was ever wrong.
 */
#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "chaos.h"

#define WINDOWS 4
#define SIZE (WINDOWS * WINDOW)
#define FAULTERS 2
/* In each window: the pages that faulters store to, and those for O_DIRECT. */
#define SPOTS 16
#define SPOT_STRIDE (WINDOW_PAGES / SPOTS)
#define DIRECT_PAGE 1
#define DIRECT_SIZE (8 * PAGE)
#define FORK_PAGE 10
#define MIN_ROUNDS 8

/* A page that faulters share, and how often a rival has set it to zero. */
struct spot {
	atomic_uint wipes_begun, wipes_done;
};

/* A faulter's last store to a spot, and the wipes on either side of it. */
struct record {
	uint64_t value;
	unsigned int done_before, begun_after;
};

struct faulter {
	unsigned int seed;
	struct record records[WINDOWS * SPOTS];
};

struct rival {
	const char *name;
	void (*act)(unsigned int *seed);
	unsigned int seed, rounds;
	pthread_t thread;
};

static int fd, direct_fd;
static char *view;
static struct spot spots[WINDOWS * SPOTS];
static struct faulter faulters[FAULTERS];
static atomic_ulong visits;
/* Odd while the file is short. */
static atomic_uint truncations;
static atomic_bool time_is_up, rivals_are_done;
static __thread sigjmp_buf *on_bus_error;

static void handle_bus_error(int signum)
{
	if (on_bus_error)
		siglongjmp(*on_bus_error, 1);
	signal(signum, SIG_DFL);
}

/* Loads a word and then stores to it, or returns false if it is past the end. */
static bool exchange(volatile uint64_t *word, uint64_t *old, uint64_t new)
{
	unsigned int before = truncations;
	sigjmp_buf jump;

	if (sigsetjmp(jump, 0)) {
		on_bus_error = NULL;
		if (before % 2 == 0 && before == truncations)
			errx(WRONG_DATA, "SIGBUS inside the file");
		return false;
	}
	on_bus_error = &jump;
	atomic_signal_fence(memory_order_seq_cst);
	/* Half of the faults are to be write faults from the start. */
	if (new % 2) {
		*old = __atomic_exchange_n(word, new, __ATOMIC_SEQ_CST);
	} else {
		*old = *word;
		__atomic_store_n(word, new, __ATOMIC_SEQ_CST);
	}
	atomic_signal_fence(memory_order_seq_cst);
	on_bus_error = NULL;
	return true;
}

/* A store stays unless a wipe may have followed, and goes if one surely did. */
static void visit(struct faulter *faulter, unsigned int index)
{
	uint64_t *word = (uint64_t *)(view + index * SPOT_STRIDE * PAGE) +
			 (faulter - faulters);
	struct record *last = &faulter->records[index];
	struct spot *spot = &spots[index];
	struct record now = { ++visits, spot->wipes_done };
	bool may_stay, may_go;
	uint64_t found;

	if (!exchange(word, &found, now.value))
		return;
	now.begun_after = spot->wipes_begun;
	may_stay = now.done_before <= last->begun_after;
	may_go = now.begun_after != last->done_before;
	if (!(may_stay && found == last->value) && !(may_go && !found))
		errx(WRONG_DATA, "page %lu holds %lu, and %lu was %s",
		     index * SPOT_STRIDE, found, last->value,
		     may_stay ? "stored" : "wiped");
	*last = now;
}

/* A new mapping has no page tables, so it can be huge again. */
static void map_afresh(unsigned int *seed)
{
	static const int advice[] = { MADV_NORMAL,     MADV_NORMAL,
				      MADV_SEQUENTIAL, MADV_RANDOM,
				      MADV_HUGEPAGE,   MADV_NOHUGEPAGE };

	must(mmap(view, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
		  fd, 0));
	must(madvise(view, SIZE, advice[pick(seed, COUNT(advice))]));
}

static void evict(unsigned int window)
{
	must(madvise(view + window * WINDOW, WINDOW, MADV_DONTNEED));
	must(msync(view + window * WINDOW, WINDOW, MS_SYNC));
	posix_fadvise(fd, window * WINDOW, WINDOW, POSIX_FADV_DONTNEED);
}

/* Leaves a window empty, or with small folios in some or all of it. */
static void unsettle(unsigned int *seed)
{
	static __thread char piece[16 * PAGE];
	unsigned int window = pick(seed, WINDOWS);
	size_t cached = pick(seed, 3) * WINDOW / 2;

	evict(window);
	for (size_t at = 0; at < cached; at += sizeof(piece))
		must(pread(fd, piece, sizeof(piece), window * WINDOW + at));
	map_afresh(seed);
}

static void *keep_faulting(void *argument)
{
	struct faulter *faulter = argument;

	while (!rivals_are_done) {
		unsigned int index = pick(&faulter->seed, COUNT(spots));
		unsigned int stride = 1 + pick(&faulter->seed, SPOTS);

		if (pick(&faulter->seed, 3))
			map_afresh(&faulter->seed);
		else
			unsettle(&faulter->seed);
		for (int i = 0; i < SPOTS; i++, index += stride)
			visit(faulter, index % COUNT(spots));
	}
	return NULL;
}

static void note_wipe(size_t start, size_t end, bool done)
{
	for (size_t i = 0; i < COUNT(spots); i++) {
		size_t offset = i * SPOT_STRIDE * PAGE;

		if (offset >= start && offset < end)
			++*(done ? &spots[i].wipes_done :
				   &spots[i].wipes_begun);
	}
}

/* On a window's edge, or inside it. */
static size_t pick_offset(unsigned int *seed)
{
	return pick(seed, WINDOWS) * WINDOW +
	       pick(seed, 2) * PAGE * pick(seed, WINDOW_PAGES);
}

/*
 * Wipes take turns, so that their counts tell which came after a store. Rivals
 * that check data of their own keep them out.
 */
static pthread_mutex_t wipe_lock = PTHREAD_MUTEX_INITIALIZER;

static void truncate_file(unsigned int *seed)
{
	size_t size = pick_offset(seed);

	pthread_mutex_lock(&wipe_lock);
	note_wipe(size, SIZE, false);
	truncations++;
	must(ftruncate(fd, size));
	usleep(pick(seed, 1000));
	must(ftruncate(fd, SIZE));
	truncations++;
	note_wipe(size, SIZE, true);
	pthread_mutex_unlock(&wipe_lock);
}

static void punch_hole(unsigned int *seed)
{
	int mode = pick(seed, 4) ? FALLOC_FL_PUNCH_HOLE : FALLOC_FL_ZERO_RANGE;
	size_t start = pick_offset(seed);
	size_t size = pick(seed, 2) ? WINDOW : 64 * PAGE;

	pthread_mutex_lock(&wipe_lock);
	note_wipe(start, start + size, false);
	must(fallocate(fd, mode | FALLOC_FL_KEEP_SIZE, start, size));
	note_wipe(start, start + size, true);
	pthread_mutex_unlock(&wipe_lock);
}

/* Is a rival of its own to show that the faulters notice a lost store. */
static void punch_unnoticed(unsigned int *seed)
{
	must(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
		       SIZE));
}

static char *reserve(size_t size)
{
	char *start = (char *)must(mmap(NULL, size + WINDOW, PROT_NONE,
					MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));

	return start + -(uintptr_t)start % WINDOW;
}

/* Moves a window's page tables away and back, in step with 2 MiB or not. */
static void move_mapping(unsigned int *seed)
{
	const int flags = MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP;
	char *home = view + pick(seed, WINDOWS) * WINDOW;
	static char *elsewhere;
	char *away;

	elsewhere = elsewhere ?: reserve(2 * WINDOW);
	away = elsewhere + pick(seed, 2) * PAGE;
	must(mremap(home, WINDOW, WINDOW, flags, away));
	must(mremap(away, WINDOW, WINDOW, flags, home));
}

/* The child's shared store must reach the parent, and its private one must not. */
static void fork_child(unsigned int *seed)
{
	size_t offset = pick(seed, WINDOWS) * WINDOW + FORK_PAGE * PAGE;
	volatile uint64_t *shared = (uint64_t *)(view + offset);
	char *copy = (char *)must(
		mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, 0));
	volatile uint64_t *private = (uint64_t *)(copy + offset);
	uint64_t value;
	int status;

	pthread_mutex_lock(&wipe_lock);
	value = *private + 1;
	if (!must(fork())) {
		*shared = value;
		*private = 0;
		_exit(0);
	}
	must(wait(&status));
	if (status || *shared != value || *private != value)
		errx(WRONG_DATA,
		     "a child stored %lu and ended with %#x; it reads as %lu",
		     value, status, *shared);
	pthread_mutex_unlock(&wipe_lock);
	must(munmap(copy, SIZE));
}

/* The device writes to pinned pages of the mapping, which must keep the data. */
static void read_directly(unsigned int *seed)
{
	static char data[DIRECT_SIZE] __attribute__((aligned(PAGE)));
	unsigned int window = pick(seed, WINDOWS);
	char *target = view + window * WINDOW + DIRECT_PAGE * PAGE;

	memset(data, 1 + (int)pick(seed, 255), sizeof(data));
	must(pwrite(direct_fd, data, sizeof(data), 0));
	pthread_mutex_lock(&wipe_lock);
	must(pread(direct_fd, target, sizeof(data), 0));
	if (pick(seed, 2))
		evict(window);
	if (memcmp(target, data, sizeof(data)) != 0)
		errx(WRONG_DATA, "a direct read into window %u is lost",
		     window);
	pthread_mutex_unlock(&wipe_lock);
}

/* Reclaiming part of a huge folio splits it. */
static void reclaim(unsigned int *seed)
{
	size_t start = pick_offset(seed);

	must(msync(view, SIZE, MS_SYNC));
	must(madvise(view + start, WINDOW - start % WINDOW, MADV_PAGEOUT));
}

/* A dense scan is what makes policy=auto choose huge pages, and read ahead. */
static void scan(unsigned int *seed)
{
	uint64_t old;

	map_afresh(seed);
	for (size_t page = 0; page < SIZE / PAGE; page++)
		if (page % WINDOW_PAGES > FORK_PAGE)
			exchange((uint64_t *)(view + page * PAGE) + FAULTERS,
				 &old, 1);
}

/* Faults that the kernel takes for the program keep the mm's lock. */
static void populate(unsigned int *seed)
{
	int advice = pick(seed, 2) ? MADV_POPULATE_READ : MADV_POPULATE_WRITE;

	if (madvise(view, SIZE, advice) && errno != EFAULT)
		err(CALL_FAILED, "madvise");
}

static struct rival rivals[] = {
	{ "truncate", truncate_file },	 { "punch", punch_hole },
	{ "mremap", move_mapping },	 { "fork", fork_child },
	{ "direct", read_directly },	 { "reclaim", reclaim },
	{ "populate", populate },	 { "scan", scan },
	{ "sabotage", punch_unnoticed },
};

static void *keep_acting(void *argument)
{
	struct rival *rival = argument;

	for (; !time_is_up || rival->rounds < MIN_ROUNDS; rival->rounds++) {
		unsigned long seen = visits;

		/* A round counts only if the faulters are at work. */
		while (visits == seen)
			usleep(200);
		rival->act(&rival->seed);
	}
	return NULL;
}

static void start_rival(const char *name, unsigned int seed)
{
	for (size_t i = 0; i < COUNT(rivals); i++) {
		if (!strcmp(rivals[i].name, name)) {
			rivals[i].seed = seed;
			rivals[i].thread =
				start_thread(keep_acting, &rivals[i]);
			return;
		}
	}
	errx(CALL_FAILED, "no rival is called %s", name);
}

static void set_up(const char *path)
{
	struct sigaction action = { .sa_handler = handle_bus_error,
				    .sa_flags = SA_NODEFER };
	char source[4096];

	must(sigaction(SIGBUS, &action, NULL));
	snprintf(source, sizeof(source), "%s.source", path);
	direct_fd = must(open(source, O_RDWR | O_CREAT | O_DIRECT, 0644));
	fd = must(open(path, O_RDWR | O_CREAT | O_EXCL, 0644));
	must(ftruncate(fd, SIZE));
	view = reserve(SIZE);
	map_afresh(&faulters[0].seed);
}

int main(int argc, char **argv)
{
	pthread_t threads[FAULTERS];
	unsigned int seed;

	if (argc < 5)
		errx(CALL_FAILED, "see the top of raceprobe.c for the usage");
	seed = number(argv[2]);
	set_up(argv[1]);
	for (int i = 0; i < FAULTERS; i++) {
		faulters[i].seed = rand_r(&seed);
		threads[i] = start_thread(keep_faulting, &faulters[i]);
	}
	for (int i = 4; i < argc; i++)
		start_rival(argv[i], rand_r(&seed));
	must(dprintf(STDOUT_FILENO, "started\n"));

	while (getchar() != EOF)
		;
	usleep(number(argv[3]) * 1000);
	time_is_up = true;
	for (size_t i = 0; i < COUNT(rivals); i++)
		if (rivals[i].thread)
			pthread_join(rivals[i].thread, NULL);
	rivals_are_done = true;

	for (int i = 0; i < FAULTERS; i++)
		pthread_join(threads[i], NULL);
	for (unsigned int window = 0; window < WINDOWS; window++)
		evict(window);
	for (int i = 0; i < FAULTERS; i++)
		for (size_t index = 0; index < COUNT(spots); index++)
			visit(&faulters[i], index);
	return 0;
}
