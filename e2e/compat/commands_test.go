//go:build linux

package compat

import (
	"cmp"
	"os"
	"regexp"
	"strings"
	"testing"
)

var (
	commandList = regexp.MustCompile(`(?m)^.*Commands:\n((?:  .*\n)+)`)
	// flagLine captures a flag's shorthand, name, kind of value and usage.
	flagLine    = regexp.MustCompile(`(?m)^  (?:(-\w),|   ) (--[\w-]+)(?: (\S+))?  +(.*)$`)
	flagDefault = regexp.MustCompile(`\(default ([^(]*)\)$`)
)

// addCommand adds what the help of a command, and of those below it, lists.
func (s *surface) addCommand(t *testing.T, command string) {
	t.Helper()
	words := strings.Fields(command)
	cmd := program(t, words[0], append(words[1:], "--help")...)
	cmd.Env = []string{} // Some defaults follow the environment.
	_, help, _ := strings.Cut(output(t, cmd), "Usage:\n")
	// A command that does not exist may print its parent's help.
	if !strings.HasPrefix(help, "  "+command) {
		return
	}
	s.add("%s", command)

	host, err := os.Hostname()
	check(t, err)
	for _, m := range flagLine.FindAllStringSubmatch(help, -1) {
		shorthand, name, value, usage := m[1], m[2], m[3], m[4]
		fallback := "none"
		if d := flagDefault.FindStringSubmatch(usage); d != nil {
			fallback = strings.Trim(d[1], `"`)
		}
		if name == "--node" && fallback == host {
			fallback = "the host's name"
		}
		s.add("%s %s takes %s, default %s", command, name, cmp.Or(value, "nothing"), fallback)
		if shorthand != "" {
			s.add("%s %s is %s", command, name, shorthand)
		}
	}
	for _, list := range commandList.FindAllStringSubmatch(help, -1) {
		for line := range strings.Lines(list[1]) {
			if name := strings.Fields(line)[0]; name == "help" || name == "completion" { // These are cobra's.
				s.add("%s %s", command, name)
			} else {
				s.addCommand(t, command+" "+name)
			}
		}
	}
}

func TestReleasedCommandsAndFlagsRemain(t *testing.T) {
	t.Parallel()
	var s surface
	// No help lists the last two, which deploy/ runs.
	for _, command := range []string{"juneau-top", "juneau-node", "juneau-cni", "juneau-node mount-bpffs", "juneau-node pause"} {
		s.addCommand(t, command)
	}
	s.keeps(t, "commands.txt")
}

func TestKubectlFlagsThatHelpOmitsAreAccepted(t *testing.T) {
	t.Parallel()
	output(t, program(t, "juneau-top", strings.Fields(`status -s=x --server=x --cluster=x --user=x --token=x --username=x --password=x
		--as-uid=x --as-group=x --client-certificate=x --client-key=x --certificate-authority=x --tls-server-name=x --proxy-url=x
		--insecure-skip-tls-verify --disable-compression --help`)...))
}
