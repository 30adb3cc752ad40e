#include <stdio.h>
#include <stdlib.h>
#include <sysexits.h>

#include "base/log.h"
#include "daemon/block/block_devices.h"

static int run(const struct arguments *arguments)
{
	struct config config;
	struct config_error error;

	if (arguments_load(arguments, &config, &error) < 0) {
		log_error("%s", error.text);
		return EX_CONFIG;
	}
	if (!arguments->check)
		return daemon_run(arguments, &config);
	printf("The configuration is valid: %u target%s, %u discovery entr%s.\n",
	       config.target_count, config.target_count == 1 ? "" : "s", config.discovery_count,
	       config.discovery_count == 1 ? "y" : "ies");
	config_free(&config);
	return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
	struct arguments arguments;
	int status = block_devices_helper(argc, argv);

	if (status >= 0)
		return status;

	enum arguments_result parsed = arguments_parse(&arguments, argc, argv);

	if (parsed != ARGUMENTS_RUN)
		return parsed == ARGUMENTS_USAGE ? EX_USAGE : EXIT_SUCCESS;
	status = run(&arguments);
	arguments_free(&arguments);
	return status;
}
