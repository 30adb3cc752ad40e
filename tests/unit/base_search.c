#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/search_tree.h"

#define ITEMS 65536

static struct item {
	struct search_node node;
	uint64_t key, serial;
	unsigned size, height; /* of its subtree */
} items[ITEMS];

static struct item *item_of(const struct search_node *node)
{
	return container_of(node, struct item, node);
}

static int compare(const void *key, const struct search_node *node)
{
	return compare_u64(*(const uint64_t *)key, item_of(node)->key);
}

static void summarize(struct search_node *node)
{
	struct item *item = item_of(node);

	item->size = item->height = 1;
	for (unsigned side = 0; side < 2; side++) {
		if (!node->children[side])
			continue;
		item->size += item_of(node->children[side])->size;
		item->height = max_u64(item->height, item_of(node->children[side])->height + 1);
	}
}

static void check(const struct search_tree *tree, unsigned count, uint64_t key)
{
	const struct item *last = NULL;
	const struct search_node *from = NULL;

	assert_int_equal(tree->root ? item_of(tree->root)->size : 0, count);
	for (struct search_node *node = search_first(tree); node; node = search_next(node)) {
		const struct item *item = item_of(node);

		assert_true(!last || last->key < item->key ||
			    (last->key == item->key && last->serial < item->serial));
		if (!from && item->key >= key)
			from = node;
		last = item;
		count--;
	}
	assert_int_equal(count, 0);
	assert_ptr_equal(search_from(tree, &key, compare), from);
	assert_ptr_equal(search_find(tree, &key, compare),
			 from && item_of(from)->key == key ? from : NULL);
}

static void random_changes_keep_the_order_and_the_summaries(void **state)
{
	struct search_tree tree = {.summarize = summarize};
	unsigned seed = 1, count = 0;

	for (unsigned step = 0; step < 20000; step++) {
		struct item *item = &items[rand_r(&seed) % (step < 1000 ? 3 : 200)];

		if (search_is_linked(&item->node)) {
			search_remove(&tree, &item->node);
			count--;
		} else {
			item->key = rand_r(&seed) % 64;
			item->serial = step;
			search_insert(&tree, &item->node, &item->key, compare);
			count++;
		}
		check(&tree, count, rand_r(&seed) % 66);
	}
}

static void ascending_keys_do_not_make_it_a_list(void **state)
{
	struct search_tree tree = {.summarize = summarize};

	for (unsigned i = 0; i < ITEMS; i++) {
		items[i].key = i;
		search_insert(&tree, &items[i].node, &items[i].key, compare);
	}
	assert_in_range(item_of(tree.root)->height, 17, 80);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(random_changes_keep_the_order_and_the_summaries),
		cmocka_unit_test(ascending_keys_do_not_make_it_a_list),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
