# shellcheck shell=bash source=tests/data/transfers.sh
# Each case of the data suite once, through a current FUSE to a current Linux target.
. "$TOP/tests/data/transfers.sh"

variants test_fio_verifies "rxe threads=3 block=512" "tcp threads=1 digests=on block=4096"
variants test_random_io_matches_model "rxe threads=1 block=4096"
variants test_sparse_image_replaces_old_data "tcp threads=3 block=512"
variants test_dd_beside_a_reader "tcp threads=1 block=512"
variants test_ext4_on_a_loop_device "rxe threads=1 block=512"
