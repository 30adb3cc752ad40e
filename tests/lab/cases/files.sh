# shellcheck shell=bash source=tests/data/files.sh
. "$TOP/tests/data/files.sh"

variants 'test_*' "rxe block=512"
# Where the target refuses Write Zeroes.
variants test_holes_and_zeroing "rxe block=4096"
variants test_a_gap_spares_what_others_wrote "rxe block=4096"
variants test_gaps_beyond_the_mark_are_zeroed "rxe block=4096"
