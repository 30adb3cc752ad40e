/* Input: a list of namespace identification descriptors. */
#include <errno.h>

#include "fuzz.h"
#include "nvme/parse/identify.h"

static void check_names(const struct namespace_ids *ids)
{
	char names[3][IDS_TEXT_SIZE], best[IDS_TEXT_SIZE];
	unsigned count = namespace_ids_names(ids, names);

	/* The EUI-64 that Identify Namespace gave cannot vanish. */
	REQUIRE(count >= 1 && count <= 3);
	REQUIRE(strncmp(names[count - 1], "eui.", 4) == 0);
	for (unsigned i = 0; i < count; i++)
		REQUIRE(strspn(names[i], "0123456789abcdefginu.-") == strlen(names[i]));
	namespace_ids_text(ids, best);
	REQUIRE(strcmp(best, names[0]) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct namespace_info before = {
		.nsid = 1, .active = true, .ids.eui64 = {1}, .blocks = 8, .block_shift = 12};
	struct namespace_info info = before;
	void *page = fuzz_padded(data, size, IDENTIFY_SIZE);
	const char *why = NULL;
	int error = identify_descriptors(&info, page, &why);

	if (error) {
		REQUIRE(error == -EPROTO && why && !info.unsupported);
		REQUIRE(memcmp(&info.ids, &before.ids, sizeof(info.ids)) == 0);
	}
	REQUIRE(info.active && info.blocks == 8 && info.block_shift == 12);
	check_names(&info.ids);
	free(page);
	return 0;
}
