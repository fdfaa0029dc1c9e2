package bpf

// The object is built for little-endian machines only, which covers amd64 and
// arm64. The prefix map keeps it the same wherever the tree is checked out.
//
//go:generate bpf2go -cc clang-16 -strip llvm-strip-16 -target bpfel -type address -type flow -type dialled -type listener_search -type visit -type stance -type volume -type limit -type lifetime -type reason -type verdict -type policy_hook -type flow_direction -type ct_state -type ct_ticket -type tuple -type nat_action -type real_peer -type peer_kind -type outcome -type outcome_limit -type outcome_counts -type fact -type quote -type capture_head -type capture_key -type dns_head -type dns_limit datapath datapath.c -- -mcpu=v3 -Wall -Wextra -Werror -fdebug-compilation-dir=. -idirafter /usr/include/x86_64-linux-gnu -idirafter /usr/include/aarch64-linux-gnu
//go:generate bpf2go -cc clang-16 -strip llvm-strip-16 -target bpfel -no-global-types -type address -type flow -type kernel_drop -type drop_kind -type drop_count_key -type drop_class -type drop_finding -type drop_constant -type local_pod watcher watcher.c -- -mcpu=v3 -Wall -Wextra -Werror -fdebug-compilation-dir=. -idirafter /usr/include/x86_64-linux-gnu -idirafter /usr/include/aarch64-linux-gnu
