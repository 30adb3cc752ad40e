#include "export/fuse/tree.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#include "base/text.h"
#include "volume/target.h"

#define NODES_SIZE (RECORD_NODES * sizeof(struct node))

int64_t tree_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return (int64_t)now.tv_sec * (int64_t)SEC + now.tv_nsec;
}

int tree_init(struct tree *tree, struct record *record)
{
	/* Never moved or freed while threads run, and only the pages in use cost memory. */
	void *nodes = mmap(NULL, NODES_SIZE, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (nodes == MAP_FAILED)
		return -errno;
	*tree = (struct tree){.lock = PTHREAD_MUTEX_INITIALIZER,
			      .record = record,
			      .nodes = nodes,
			      .changed = tree_now()};
	list_init(&tree->mark_waiters);
	tree->trackers = calloc(RECORD_MARKS, sizeof(*tree->trackers));
	return tree->trackers ? 0 : -ENOMEM;
}

void tree_destroy(struct tree *tree)
{
	if (tree->nodes)
		munmap(tree->nodes, NODES_SIZE);
	free(tree->trackers);
}

struct volume *tree_volume(const struct tree *tree, uint64_t ino)
{
	struct node *node = &tree->nodes[INO_INDEX(ino)];
	struct volume *volume = node->ino == ino ? node->volume : NULL;

	/* Inode numbers are never reused, so an unchanged one proves that the volume is its own. */
	return node->ino == ino ? volume : NULL;
}

struct node *tree_node(const struct tree *tree, uint64_t ino)
{
	struct node *node = &tree->nodes[INO_INDEX(ino)];

	return node->ino && node->ino == ino - INO_LINK(ino) ? node : NULL;
}

bool tree_is_listed(const struct node *node)
{
	const struct volume *volume = node->volume;

	return node->ino && !node->closed && (!volume || volume->state != VOLUME_ABSENT);
}

void tree_refresh_times(struct node *file)
{
	uint64_t written = volume_last_write(file->volume);

	if (written == file->seen_write)
		return;
	file->seen_write = written;
	file->saved->file.mtime = file->saved->file.ctime =
		tree_now() - (int64_t)(clock_now() - written);
}

/* Stores content in a free entry of the record, under a new inode number. */
static struct saved_node *save(struct tree *tree, const struct saved_node *content)
{
	struct record *record = tree->record;
	unsigned index = 1;

	while (index < record->node_limit && record->nodes[index].ino)
		index++;
	if (index == RECORD_NODES)
		return NULL;
	record->node_limit = max_u64(record->node_limit, index + 1);
	memcpy(&record->nodes[index], content, sizeof(*content));
	record->nodes[index].ino = (++record->serial * RECORD_NODES + index) << 2;
	return &record->nodes[index];
}

/* The last daemon's node of the same name and, for a file, the same identity. */
static struct saved_node *find_unclaimed(struct tree *tree, const struct saved_node *like)
{
	size_t identity = like->kind == NODE_FILE ? offsetof(struct saved_file, now)
						  : sizeof(struct saved_directory);

	for (unsigned i = 1; i < tree->record->node_limit; i++) {
		struct saved_node *saved = &tree->record->nodes[i];

		if (saved->ino && !tree->nodes[i].ino && saved->kind == like->kind &&
		    saved->parent == like->parent &&
		    strncmp(saved->name, like->name, sizeof(saved->name)) == 0 &&
		    memcmp(saved->room, like->room, identity) == 0)
			return saved;
	}
	return NULL;
}

static struct node *add(struct tree *tree, const struct saved_node *content, struct volume *volume)
{
	struct saved_node *saved = find_unclaimed(tree, content);

	if (!saved)
		saved = save(tree, content);
	if (!saved)
		return NULL;

	struct node *node = &tree->nodes[INO_INDEX(saved->ino)];

	node->saved = saved;
	node->opens = node->link_count = 0;
	node->seen_write = 0;
	node->closed = false;
	node->guarded = false;
	node->block_device = NULL;
	node->volume = volume;
	node->ino = saved->ino;
	tree->changed = tree_now();
	return node;
}

struct node *tree_add_directory(struct tree *tree, const struct target_config *config)
{
	struct saved_node content = {.kind = NODE_DIRECTORY, .parent = INO_ROOT};

	text_copy(content.name, sizeof(content.name), config->name);
	text_copy(content.directory.nqn, sizeof(content.directory.nqn), config->nexus.nqn);
	text_copy(content.directory.hostnqn, sizeof(content.directory.hostnqn),
		  config->nexus.hostnqn);
	pthread_mutex_lock(&tree->lock);

	struct node *node = add(tree, &content, NULL);

	pthread_mutex_unlock(&tree->lock);
	return node;
}

/* A chown or chmod lasts until the configuration itself changes. */
static void update_file(struct node *file)
{
	const struct volume *volume = file->volume;
	const struct target_config *config = &volume->target->config;
	struct permissions configured = {config->owner, config->group, config->mode};
	struct saved_file *saved = &file->saved->file;

	if (memcmp(&configured, &saved->configured, sizeof(configured)) != 0)
		saved->now = saved->configured = configured;
	file->cache = config->cache;
}

struct node *tree_add_file(struct tree *tree, struct node *directory, struct volume *volume)
{
	struct saved_node content = {.kind = NODE_FILE, .parent = directory->ino};

	text_format(content.name, sizeof(content.name), "ns%u", volume->nsid);
	content.file.ids = volume->ids;
	content.file.block_shift = volume->block_shift;
	content.file.atime = content.file.mtime = content.file.ctime = tree_now();
	pthread_mutex_lock(&tree->lock);

	struct node *node = add(tree, &content, volume);

	if (node) {
		node->resize = (struct resize){0};
		node->link_count = namespace_ids_names(&volume->ids, node->links);
		update_file(node);
	}
	pthread_mutex_unlock(&tree->lock);
	return node;
}

void tree_update_file(struct tree *tree, struct node *file)
{
	pthread_mutex_lock(&tree->lock);
	update_file(file);
	tree->changed = tree_now();
	pthread_mutex_unlock(&tree->lock);
}

void tree_remove(struct tree *tree, struct node *node)
{
	struct volume *volume = node->volume;

	pthread_mutex_lock(&tree->lock);
	if (volume) {
		tree_refresh_times(node);
		written_untrack_all(&volume->trackers);
	}
	if (!tree->handing_over)
		node->saved->ino = 0;
	node->ino = 0;
	node->volume = NULL;
	tree->changed = tree_now();
	pthread_mutex_unlock(&tree->lock);
}

bool tree_is_open(struct tree *tree, const struct node *file)
{
	pthread_mutex_lock(&tree->lock);

	bool open = file->opens;

	pthread_mutex_unlock(&tree->lock);
	return open;
}

bool tree_close_if_unused(struct tree *tree, struct node *node)
{
	unsigned opens = 0;

	pthread_mutex_lock(&tree->lock);
	for (unsigned i = 1; i < tree->record->node_limit; i++) {
		const struct node *other = &tree->nodes[i];

		if (other->ino && (other == node || other->saved->parent == node->ino))
			opens += other->opens;
	}
	for (unsigned i = 1; !opens && i < tree->record->node_limit; i++) {
		struct node *other = &tree->nodes[i];

		if (other->ino && (other == node || other->saved->parent == node->ino))
			other->closed = true;
	}
	pthread_mutex_unlock(&tree->lock);
	return !opens;
}

void tree_drop_unclaimed(struct tree *tree)
{
	pthread_mutex_lock(&tree->lock);
	for (unsigned i = 1; i < tree->record->node_limit; i++)
		if (!tree->nodes[i].ino)
			tree->record->nodes[i].ino = 0;
	pthread_mutex_unlock(&tree->lock);
}
