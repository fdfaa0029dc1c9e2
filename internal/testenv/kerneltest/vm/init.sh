#!/bin/busybox sh
# shellcheck shell=dash
# The first process of the machine that run.sh boots. The kernel passes it $suite.

/bin/busybox --install -s /bin
export PATH=/bin CI=true JUNEAU_BIN=/bin
mkdir -p /proc /sys /tmp /run
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
for module in /modules/*; do insmod "$module"; done
echo "Linux $(uname -r)"

failed=

# Usage: run COMMAND TEST...
# Each test must pass, with no part of it skipped.
run() {
	command=$1
	shift
	[ $# -gt 0 ] || failed="$failed $command"
	# Tests that share the one processor would outlast the lifetimes that they measure.
	$command -test.v -test.parallel 1 -test.timeout 0 -test.run "^($(echo "$@" | tr ' ' '|'))\$" >/tmp/log 2>&1 ||
		failed="$failed ${command%% *}"
	grep -v '^=== \|^ *    --- PASS' /tmp/log
	for test; do
		if ! grep -q "^--- PASS: $test " /tmp/log || grep -q -e "--- SKIP: $test/" /tmp/log; then
			failed="$failed $test"
		fi
	done
}

# Usage: all BINARY [TEST_TO_LEAVE_OUT...]
all() {
	binary=$1
	shift
	$binary -test.list ^Test | grep -vxE "$(echo "$@" | tr ' ' '|')"
}

run attach.test $(all attach.test)
if [ "$suite" = all ]; then
	run bpf.test $(all bpf.test)
	# The first needs TCX and the veth counters of Linux 6.7, the next two the netfilter programs of 6.4,
	# and the last a file from outside the repository.
	run 'node.test -property.packets 10000' $(all node.test \
		TestRedirectPastTheHooksIsCalledOut \
		TestFlowToAServiceIsJudgedOnABridgeWithOrWithoutAPriorityTag \
		TestEveryFlowWaitsForNATWhileAServiceDoesNotFit \
		TestProgramsAgreeWithTheNetworkPolicyTruthTables)
	run e2e.test TestReceiverDecidesWhereverThePodsAre
else
	# Emulated, each load of the programs takes over a second, so this is a selection.
	# The tests that send packets run in both families, traced and untraced.
	run bpf.test TestEachHookVerifiesWithinTheBudget TestWatcherVerifiesWithinTheBudget TestProgramsReadNetfilterOrLoadWithout TestFullRecordKeepsItsEventsAndItsLastStepAndAllAreCounted
	# With this seed, so few packets still meet every layer, and the common verdicts.
	run 'node.test -property.packets 2000 -property.seed 3' \
		TestKernelAgreesWithTheEvaluator \
		TestRevokedConnectionDropsBothWaysUntilItIsAllowedAgain \
		TestUnknownPodIsHeldByADenyAndThenJudged \
		TestICMPErrorPassesOnlyAboutATrackedFlow \
		TestFragmentedRepliesReachAPodThatAdmitsNothing \
		TestTranslatedFlowPassesBothWaysWithValidChecksums \
		TestPortsAreReadBehindExtensionHeaders \
		TestPolicedPodCannotPoseAsARouter \
		TestPolicedPodAndItsNodeConnectOverIPv6 \
		TestFullTableTakesBothEntriesOrNeither \
		TestReplyToAnEvictedFlowSaysSo \
		TestSweepDeletesManyBatchesAndTheEntriesOfPodsThatLeft \
		TestRestartKeepsEnforcingAndAdoptsTheFlows \
		TestPodThatLosesItsFiltersForGoodIsCalledUnenforced \
		TestKernelDropGetsItsCauseAndPlace \
		TestFullAcceptQueueIsReportedWhereTheKernelTells \
		TestHealthyTrafficAndOwnDropsAreNoKernelDrops \
		TestFloodOfDropsIsSummedAndHidesNoOtherFlow \
		TestThreeCapabilitiesLoadAdoptAndAttach
fi

if [ -z "$failed" ]; then echo "every test passed"; else echo "failed, skipped or missing:$failed"; fi
reboot -f
