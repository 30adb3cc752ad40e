#include "nvme/status.h"

#include <errno.h>
#include <nvme/util.h>
#include <string.h>

#include "base/text.h"

#ifdef HAVE_LIBNVME3
#define nvme_status_to_string libnvme_status_to_string
#endif

enum status_class status_classify(uint16_t status)
{
	uint16_t code = status_code(status);

	if (status_is_success(status))
		return STATUS_OK;
	/* DNR on a path error applies only to this path. */
	if (code >> STATUS_TYPE_SHIFT == NVME_SCT_PATH || code == NVME_SC_INVALID_NS ||
	    code == STATUS_AUTH_REQUIRED)
		return STATUS_CHANGE_PATH;
	if ((status & STATUS_DNR) || code == NVME_SC_RESERVATION_CONFLICT)
		return STATUS_FAIL;
	return STATUS_RETRY;
}

int status_errno(uint16_t status)
{
	switch (status_code(status)) {
	case NVME_SC_CAP_EXCEEDED:
		return -ENOSPC;
	case NVME_SC_NS_WRITE_PROTECTED:
		return -EROFS;
	case NVME_SC_RESERVATION_CONFLICT:
		return -EBADE; /* as the kernel's block layer has it */
	default:
		return -EIO;
	}
}

bool status_is_unsupported(uint16_t status)
{
	return status_code(status) == NVME_SC_INVALID_OPCODE ||
	       status_code(status) == NVME_SC_INVALID_FIELD;
}

const char *status_text(char text[STATUS_TEXT_SIZE], uint16_t status, bool fabrics)
{
	/* libnvme gives a name, a colon, and a sentence from the specification. */
	const char *words = nvme_status_to_string(status_code(status), fabrics);

	text_format(text, STATUS_TEXT_SIZE, "%.*s (status 0x%x)", (int)strcspn(words, ":"), words,
		    status);
	return text;
}
