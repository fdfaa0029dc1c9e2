package matrix

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	tea "github.com/charmbracelet/bubbletea"

	"github.com/juneau-top/juneau-top/internal/explain/reach"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/tui/internal/keys"
	"github.com/juneau-top/juneau-top/tui/internal/prompt"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
)

// parsePort reads "5432", "udp/53", "icmp" or "protocol 89".
func parsePort(input string) (reach.Port, error) {
	words := strings.FieldsFunc(input, func(r rune) bool { return strings.ContainsRune("/ :", r) })
	switch {
	case len(words) == 2 && words[0] == "protocol":
		words = words[1:]
	case len(words) == 1 && strings.Trim(words[0], "0123456789") == "":
		words = []string{policy.TCP.String(), words[0]}
	case len(words) == 0 || len(words) > 2:
		return reach.Port{}, fmt.Errorf("%q is no port: type one such as 5432, udp/53 or icmp", input)
	}
	protocol, err := policy.ParseProtocol(words[0])
	switch {
	case err != nil || protocol == policy.AnyProtocol:
		return reach.Port{}, fmt.Errorf("%q is not one protocol: type 5432, udp/53 or icmp, say", words[0])
	case !protocol.HasPorts() && len(words) == 2:
		return reach.Port{}, fmt.Errorf("%s has no ports", protocol)
	case !protocol.HasPorts():
		return reach.Port{Protocol: protocol}, nil
	case len(words) == 1:
		return reach.Port{}, fmt.Errorf("%s needs a port, as in %[1]s/53", protocol)
	}
	number, err := strconv.ParseUint(words[1], 10, 16)
	if err != nil || number == 0 {
		return reach.Port{}, fmt.Errorf("port %q is not from 1 to 65535", words[1])
	}
	return reach.Port{Protocol: protocol, Number: uint16(number)}, nil
}

func (v *matrix) cyclePort(step int) {
	ports := v.want.world.ports
	if len(ports) == 0 {
		v.askPort()
		return
	}
	at, listed := slices.BinarySearchFunc(ports, v.want.port, reach.Port.Compare)
	if listed || step < 0 {
		at += step
	}
	v.want.port = ports[(at+len(ports))%len(ports)]
	v.settle()
}

func (v *matrix) askPort() {
	v.portErr, v.portPrompt = nil, prompt.New("", func(input string) (choices []prompt.Choice) {
		for _, port := range v.want.world.ports {
			if name := port.String(); strings.Contains(name, input) {
				choices = append(choices, prompt.Choice{Label: name, Input: name})
			}
		}
		return choices
	})
}

func (v *matrix) promptBindings() []keys.Binding {
	return []keys.Binding{
		keys.Bind("enter", "show", "show this port", func() {
			var port reach.Port
			if port, v.portErr = parsePort(v.portPrompt.Value()); v.portErr == nil {
				v.want.port, v.portPrompt = port, nil
				v.settle()
			}
		}),
		keys.Bind("esc", "back", "keep the port", func() { v.portPrompt = nil }),
	}
}

// Typing implements view.Typist.
func (v *matrix) Typing() bool { return v.portPrompt != nil }

// Type implements view.Typist.
func (v *matrix) Type(key tea.KeyMsg) bool {
	if !v.Typing() || key.Type == tea.KeyEnter || key.Type == tea.KeyEsc {
		return false
	}
	if v.portPrompt.Type(key) {
		v.portErr = nil
	}
	return true
}

func (v *matrix) drawPrompt(width int) []screen.Line {
	const label = "Port: "
	lines := []screen.Line{screen.Text(screen.Key, label).Join(v.portPrompt.Render(width - len(label)))}
	if v.portErr != nil {
		return append(lines, screen.Wrap(screen.Drop, "✗ "+v.portErr.Error(), width)...)
	}
	return append(lines, v.portPrompt.Choices(width), screen.Text(screen.Dim, "As in 5432, udp/53 or icmp. tab takes those that rules name."))
}

// drawPorts lists the ports that rules name, from a little before the one shown.
func (s *sheet) drawPorts(width int) screen.Line {
	ports := s.world.ports
	at, listed := slices.BinarySearchFunc(ports, s.port, reach.Port.Compare)
	if !listed {
		ports = slices.Insert(slices.Clone(ports), at, s.port)
	}
	first := at
	for used := len(s.port.String()) + len("[] …"); first > 0; first-- {
		if used += len(ports[first-1].String()) + 2; used > width {
			break
		}
	}
	var line screen.Line
	for i := first; i < len(ports) && line.Width() <= width; i++ {
		if i == at {
			line = line.Add(screen.Key, "["+ports[i].String()+"]")
		} else {
			line = line.Add(screen.Dim, " "+ports[i].String()+" ")
		}
	}
	return line.Cut(width)
}
