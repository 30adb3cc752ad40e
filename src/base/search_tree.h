/*
 * Intrusive ordered sets, with operations in logarithmic time. Unlike tsearch(3) they never
 * allocate, so timers and the I/O path can use them. A zeroed tree is empty, and a zeroed node is
 * in no tree.
 */
#pragma once

#include "base/util.h"

struct search_node {
	struct search_node *parent; /* the root's is the root itself */
	struct search_node *children[2];
};

struct search_tree {
	struct search_node *root;
	/* Optional. Recomputes what a node keeps about its subtree, from its children. */
	void (*summarize)(struct search_node *node);
};

/* Negative, zero or positive as the key sorts before the node, with it or after it. */
typedef int search_compare_fn(const void *key, const struct search_node *node);

/* key is the node's own. The node goes after those that compare equal. */
void search_insert(struct search_tree *tree, struct search_node *node, const void *key,
		   search_compare_fn *compare);
void search_remove(struct search_tree *tree, struct search_node *node);

/* Each of these returns NULL if there is no such node. */
struct search_node *search_first(const struct search_tree *tree);
struct search_node *search_next(const struct search_node *node);
/* The first node that equals the key. */
struct search_node *search_find(const struct search_tree *tree, const void *key,
				search_compare_fn *compare);
/* The first node that does not sort before the key. */
struct search_node *search_from(const struct search_tree *tree, const void *key,
				search_compare_fn *compare);

/* Like bsearch, but gives the index of the first element not before the key, or count. */
size_t search_array_from(const void *key, const void *array, size_t count, size_t size,
			 int (*compare)(const void *key, const void *element));

static inline bool search_is_linked(const struct search_node *node)
{
	return node->parent != NULL;
}

static inline int compare_u64(uint64_t a, uint64_t b)
{
	return (a > b) - (a < b);
}
