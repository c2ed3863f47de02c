// SPDX-License-Identifier: GPL-2.0
#include "daemon/config/settings.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <string.h>

#include "daemon/base/log.h"
#include "daemon/base/util.h"

/* Lock order: change_lock, which spans reading a file, then current_lock. */
static GMutex change_lock;
static GMutex current_lock;
static struct hmd_settings *current;
static const char *kept_in;

static void clear_settings(void *data)
{
	struct hmd_settings *settings = data;

	g_ptr_array_unref(settings->rules);
}

void hmd_settings_put(struct hmd_settings *settings)
{
	g_atomic_rc_box_release_full(settings, clear_settings);
}

struct hmd_settings *hmd_settings_get(void)
{
	struct hmd_settings *settings;

	g_mutex_lock(&current_lock);
	settings = g_atomic_rc_box_acquire(current);
	g_mutex_unlock(&current_lock);
	return settings;
}

static void replace(struct hmd_settings *settings)
{
	struct hmd_settings *old = current;

	g_mutex_lock(&current_lock);
	current = settings;
	g_mutex_unlock(&current_lock);
	if (old)
		hmd_settings_put(old);
}

static struct hmd_settings *begin_change(void)
{
	struct hmd_settings *draft;

	g_mutex_lock(&change_lock);
	draft = g_atomic_rc_box_new0(struct hmd_settings);
	if (current)
		*draft = *current;
	draft->rules =
		current ? hmd_rules_copy(current->rules) : hmd_rules_new();
	draft->options.config = NULL;
	draft->options.named = 0;
	draft->version++;
	return draft;
}

/* An upgraded daemon reads this, so a change needs a new HMD_PROTOCOL_VERSION. */
#define KEPT_TYPE "(utttbv)"

static int keep(const struct hmd_settings *settings)
{
	const struct hmd_options *options = &settings->options;
	g_autoptr(GVariant) kept = g_variant_ref_sink(g_variant_new(
		KEPT_TYPE, options->policy, options->budget,
		options->dirty_high, options->dirty_low,
		options->dirty_low_given, hmd_rules_pack(settings->rules)));
	g_autoptr(GError) error = NULL;

	if (!g_file_set_contents_full(kept_in, g_variant_get_data(kept),
				      (gssize)g_variant_get_size(kept),
				      G_FILE_SET_CONTENTS_CONSISTENT, 0600,
				      &error))
		return hmd_fail(-EIO, "%s", error->message);
	return 0;
}

static int end_change(struct hmd_settings *draft, int config_fd, int err)
{
	if (!err && draft->options.config) {
		g_ptr_array_set_size(draft->rules, 0);
		err = hmd_rules_load(draft->rules, &draft->options,
				     draft->options.config, config_fd);
	}
	err = err ?: hmd_options_check(&draft->options);
	err = err ?: hmd_rules_check(draft->rules);
	if (!err && !draft->options.has_module)
		err = hmd_rules_check_without_module(draft->rules);
	if (!err && kept_in)
		err = keep(draft);
	if (err)
		hmd_settings_put(draft);
	else
		replace(draft);
	g_mutex_unlock(&change_lock);
	return err;
}

int hmd_settings_start(const struct hmd_options *options)
{
	hmd_autoclose int config_fd = -1;
	struct hmd_settings *draft;

	if (options->config) {
		config_fd = open(options->config,
				 O_RDONLY | O_NONBLOCK | O_CLOEXEC);
		if (config_fd < 0)
			return hmd_fail(-errno, "cannot read %s: %s",
					options->config, strerror(errno));
	}
	draft = begin_change();
	draft->options = *options;
	return end_change(draft, config_fd, 0);
}

void hmd_settings_keep_in(const char *path)
{
	g_autoptr(GVariant) rules = NULL;
	g_autoptr(GVariant) kept = NULL;
	struct hmd_settings *draft;
	struct hmd_options *options;
	gboolean dirty_low_given;
	char *data;
	size_t size;

	kept_in = g_intern_string(path);
	if (!g_file_get_contents(path, &data, &size, NULL))
		return;
	kept = g_variant_ref_sink(g_variant_new_from_data(
		G_VARIANT_TYPE(KEPT_TYPE), data, size, TRUE, g_free, data));
	draft = begin_change();
	options = &draft->options;
	g_variant_get(kept, KEPT_TYPE, &options->policy, &options->budget,
		      &options->dirty_high, &options->dirty_low,
		      &dirty_low_given, &rules);
	options->dirty_low_given = dirty_low_given;
	g_ptr_array_set_size(draft->rules, 0);
	hmd_rules_unpack(draft->rules, rules);
	end_change(draft, -1, 0);
}

static int apply_word(struct hmd_settings *draft, const char *rule,
		      const char *word)
{
	g_auto(GStrv) parts = g_strsplit(word, "=", 2);

	if (g_strv_length(parts) != 2)
		return hmd_fail(-EINVAL, "'%s' is not KEY=VALUE", word);
	g_strstrip(parts[0]);
	g_strstrip(parts[1]);
	return rule ? hmd_rules_set(draft->rules, rule, parts[0], parts[1]) :
		      hmd_options_change(&draft->options, parts[0], parts[1]);
}

int hmd_settings_change(const char *rule, char **words, int config_fd)
{
	struct hmd_settings *draft = begin_change();
	int err = 0;

	for (; !err && *words; words++)
		err = apply_word(draft, rule, *words);
	return end_change(draft, config_fd, err);
}

int hmd_settings_remove_rule(const char *rule)
{
	struct hmd_settings *draft = begin_change();

	return end_change(draft, -1, hmd_rules_remove(draft->rules, rule));
}

void hmd_settings_end(void)
{
	replace(NULL);
}
