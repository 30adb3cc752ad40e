/*
 * What a program sees of its own ftruncate.
 *
 * qemu-img empties a file, asks for its size, and preallocates from there. For qcow2 it opens the
 * file again in between. So the process that called ftruncate gets its mark as the size, and the
 * kernel and everybody else keep the real one. None of this outlasts a restart.
 *
 * Every function needs the tree's lock.
 */
#pragma once

#include "export/fuse/tree.h"

/* After an ftruncate has moved the handle's mark to size. */
void resize_note(struct tree *tree, struct node *file, uint64_t handle, uint64_t size);
/* Whether the size depends on who asks, so that the kernel must not cache it. */
bool resize_is_shown(const struct tree *tree, const struct node *file);
/* The size that this thread is to see, or NO_MARK for the real one. */
uint64_t resize_size_for(const struct tree *tree, const struct node *file, uint32_t thread);
/* Gives a new handle the mark 0 if its opener has just emptied the file. Returns whether it did. */
bool resize_continue(struct tree *tree, struct node *file, uint64_t handle, uint32_t opener);
