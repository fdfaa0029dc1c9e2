package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// choosePort fills in what a probe to a Service leaves out. A port that the
// Service does not declare is kept: the trace then shows how it is dropped.
func choosePort(s client.Selector) (client.Selector, error) {
	service := s.ToService
	switch ports := service.Select(s.Protocol, s.To.Port); {
	case len(ports) == 1:
		s.Protocol, s.To.Port = ports[0].Protocol, ports[0].Port
	case s.To.Port != 0 && s.Protocol == policy.AnyProtocol:
		s.Protocol = policy.TCP
	case len(service.Ports) == 0 && s.To.Port == 0:
		return s, usagef("%s declares no port: pass --port", s.Destination())
	case s.To.Port == 0 && (s.Protocol == policy.AnyProtocol || s.Protocol.HasPorts()):
		var declared []string
		for _, port := range service.Ports {
			declared = append(declared, fmt.Sprintf("%s/%d", port.Protocol, port.Port))
		}
		return s, usagef("%s has %s: choose with --port and --proto", s.Destination(), strings.Join(declared, ", "))
	}
	return s, nil
}

func (c completer) services(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	var names []string
	c.ask(cmd, func(ctx context.Context, cluster *client.Cluster) {
		names, _ = cluster.Services(ctx) // There are then none to offer.
	})
	return offer(typed, names)
}
