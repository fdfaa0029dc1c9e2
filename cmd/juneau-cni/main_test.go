//go:build linux

package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

func TestMain(m *testing.M) {
	if os.Getenv("CNI_COMMAND") != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

func TestSpeaksTheCNIProtocol(t *testing.T) {
	const conf = `{"cniVersion":"1.1.0","name":"pods","type":"juneau-cni"}`
	for _, c := range []struct {
		command, output string
		fails           bool
	}{
		{"VERSION", `"0.3.1","0.4.0","1.0.0","1.1.0"`, false},
		{"ADD", `"code": 7`, true},
		{"CHECK", `"code": 7`, true},
		{"DEL", "", false},
		{"GC", "", false},
	} {
		cmd := exec.Command("/proc/self/exe")
		cmd.Env = []string{
			"CNI_COMMAND=" + c.command, "CNI_CONTAINERID=c1", "CNI_IFNAME=eth0", "CNI_PATH=/none", "CNI_NETNS=" + t.TempDir() + "/gone",
			"GORACE=atexit_sleep_ms=0",
		}
		cmd.Stdin = strings.NewReader(conf)
		out, err := cmd.Output()
		if (err != nil) != c.fails || !strings.Contains(string(out), c.output) || c.output == "" && len(out) > 0 {
			t.Errorf("%s: %v: %s", c.command, err, out)
		}
	}
}
