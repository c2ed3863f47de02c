// SPDX-License-Identifier: GPL-2.0
#include "daemon/control.h"

#include <glib.h>

#include "daemon/client.h"
#include "daemon/counters.h"
#include "daemon/daemon.h"
#include "daemon/module.h"
#include "daemon/util.h"

_Atomic uint64_t hmd_counters[HMD_NR_COUNTERS];

#define DAEMON_COUNTER_NAME(name) #name,
#define MODULE_COUNTER_NAME(name, description) #name,

static const char *const daemon_counter_names[] = { HMD_COUNTERS(
	DAEMON_COUNTER_NAME) };
static const char *const module_counter_names[] = { HUGEMAPFS_COUNTERS(
	MODULE_COUNTER_NAME) };

_Static_assert(HMD_NR_COUNTERS + HUGEMAPFS_NR_COUNTERS <=
		       HMD_STATUS_MAX_COUNTERS,
	       "the status holds every counter");

static void add_counter(struct hmd_status *status, const char *name,
			uint64_t value)
{
	struct hmd_named_counter *counter =
		&status->counters[status->nr_counters++];

	g_strlcpy(counter->name, name, sizeof(counter->name));
	counter->value = value;
}

static int report_status(const struct hmd_daemon *daemon,
			 struct hmd_status *status)
{
	struct hugemapfs_counters counters;

	status->pid = getpid();
	status->pid_namespace = hmd_pid_namespace();
	status->lower_attrs = daemon->lower.mount_attrs;
	status->policy = daemon->options.policy;
	status->workers = daemon->options.workers;
	status->module = daemon->module_fd >= 0;
	status->dax = daemon->lower.dax;

	for (unsigned int i = 0; i < HMD_NR_COUNTERS; i++)
		add_counter(status, daemon_counter_names[i], hmd_counters[i]);
	if (!status->module)
		return 0;

	if (ioctl(daemon->module_fd, HUGEMAPFS_IOC_GET_COUNTERS, &counters))
		return -errno;
	for (unsigned int i = 0; i < HUGEMAPFS_NR_COUNTERS; i++)
		add_counter(status, module_counter_names[i], counters.value[i]);
	return 0;
}

int hmd_control(void *ctx, const struct hmfs_file *file, unsigned int cmd,
		void *arg, const struct hmfs_caller *caller)
{
	switch (cmd) {
	case HMD_IOC_STATUS:
		return report_status(ctx, arg);
	default:
		return -ENOTTY;
	}
}
