package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/cli/output"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/explain/reach"
	"github.com/juneau-top/juneau-top/internal/explain/why"
	"github.com/juneau-top/juneau-top/internal/manifest"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

// textFormat is the default of explain, matrix and preview.
const textFormat output.Format = "text"

// modelSource is the objects that a question is put to: those of files, else the target's.
type modelSource struct {
	target *target
	files  manifest.Files
	// gaps is what the model does not know, once it is read from files.
	gaps policy.Gaps
	// ends, if set, are the source and the destination that the question is about. Their nodes are asked.
	ends []reach.Name
	// engines names the other NetworkPolicy engines that the target's nodes reported with the model.
	engines []string
	// stale says which remote clusters those nodes no longer hear of.
	stale []string
}

func (s *modelSource) addFlag(cmd *cobra.Command) {
	addFileFlags(cmd, &s.files, "answer offline from a file, a folder, or - for standard input (repeatable)")
}

// addFileFlags adds -f, which usage describes, and -R.
func addFileFlags(cmd *cobra.Command, files *manifest.Files, usage string) {
	cmd.Flags().StringArrayVarP(&files.Paths, "filename", "f", nil, usage)
	cmd.Flags().BoolVarP(&files.Recursive, "recursive", "R", false, "read the subfolders of a folder too")
}

func (s *modelSource) model(cmd *cobra.Command) (*policy.Model, error) {
	if len(s.files.Paths) == 0 {
		cluster, err := s.target.connect(cmd.Context())
		if err != nil {
			return nil, err
		}
		defer cluster.Close()
		if len(s.ends) > 0 && s.ends[0].Kind == policy.KindPod {
			cluster.Approach(cmd.Context(), s.ends[0].Namespace+"/"+s.ends[0].Name)
		}
		return s.liveModel(cmd, cluster)
	}
	if len(s.target.given()) > 0 {
		notice(cmd, "answering from the files alone, not from the target")
	}
	bundle, err := s.files.Load(cmd.InOrStdin())
	if err != nil {
		return nil, listProblems(cmd, err, "")
	}
	remark(cmd, bundle.Notices, slices.DeleteFunc(slices.Clone(bundle.Warnings), manifest.Warning.Incomplete))
	model, gaps := bundle.Offline()
	s.gaps = gaps
	return model, nil
}

// remark prints what there is to say about files that loaded.
func remark(cmd *cobra.Command, notices []manifest.Problem, warnings []manifest.Warning) {
	for _, n := range notices {
		notice(cmd, "%v", n)
	}
	for _, w := range warnings {
		notice(cmd, "warning: %v", w)
	}
}

// qualify prints what the files hold and the model lacks, which may be the cause of err, and returns err.
func (s *modelSource) qualify(cmd *cobra.Command, err error) error {
	for _, caveat := range s.gaps.Omitted {
		notice(cmd, "warning: %s", caveat.Message)
	}
	return err
}

// liveModel returns the objects in force, with what the nodes that answer know of themselves.
// Those of the ends are among the nodes asked.
func (s *modelSource) liveModel(cmd *cobra.Command, cluster *client.Cluster) (*policy.Model, error) {
	ctx := cmd.Context()
	model, err := cluster.Model(ctx)
	if err != nil {
		return nil, err
	}
	warnOfUnread(cmd, model)
	hosts := reach.Hosts(model, s.ends...)
	statuses := cluster.Covering(hosts...).Status(ctx).Values()
	if len(hosts) > 0 && !slices.ContainsFunc(statuses, func(s *nodev1.StatusResponse) bool { return s.GetNode() == hosts[0] }) {
		notice(cmd, "no answer from node %s: assuming that it enforces, and judges a Service by the backend that a flow gets", hosts[0])
	}
	if len(model.ClusterPolicies) == 0 && client.HasClusterPolicies(statuses) {
		// An older agent gave the objects, and by now a newer one has answered.
		if model, err = cluster.Model(ctx); err != nil {
			return nil, err
		}
	}
	if older := client.IgnoringTiers(statuses); len(older) > 0 && len(model.ClusterPolicies) > 0 {
		notice(cmd, "warning: this answer may not hold on %s: %s", someOf(text.Names(older, (*nodev1.StatusResponse).GetNode)), client.TiersIgnored)
	}
	s.engines, s.stale = warnOfEngines(cmd, statuses), why.StaleClusters(statuses)
	return why.WithStatus(model, statuses), nil
}

// warnOfStale says how old the remote Pods are, if they are stale and may be an end of the question.
func (s *modelSource) warnOfStale(cmd *cobra.Command) {
	if len(s.ends) == 0 || slices.ContainsFunc(s.ends, func(n reach.Name) bool { return n.Kind == "" || n.Kind == policy.KindRemotePod }) {
		for _, sentence := range s.stale {
			notice(cmd, "warning: %s", sentence)
		}
	}
}

// listProblems gives each of several errors in manifests a line, and returns their
// count, followed by upshot.
func listProblems(cmd *cobra.Command, err error, upshot string) error {
	problems, _ := errors.AsType[manifest.Problems](err)
	if len(problems) <= 1 {
		return err
	}
	for _, problem := range problems {
		notice(cmd, "%s", problem)
	}
	return fmt.Errorf("%d errors in the manifests%s", len(problems), upshot)
}

// complete offers the words that list finds in the model, if that is within reach.
func (s *modelSource) complete(list func(*policy.Model) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		var names []string
		if len(s.files.Paths) == 0 {
			completer{s.target}.ask(cmd, func(ctx context.Context, cluster *client.Cluster) {
				if model, err := cluster.Model(ctx); err == nil {
					names = list(model)
				}
			})
		} else if bundle, err := s.files.Load(nil); err == nil {
			names = list(bundle.Model())
		}
		return offer(typed, names)
	}
}

func (s *modelSource) completeEnds(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 1 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return s.completeEnd(len(args) == 0)(cmd, args, typed)
}

// completeEnd offers the names of ends. A Service is no source.
func (s *modelSource) completeEnd(isSource bool) cobra.CompletionFunc {
	return byParts(s.complete(func(m *policy.Model) []string {
		return slices.DeleteFunc(reach.NamesIn(m, s.target.namespace), func(name string) bool { return isSource && strings.HasPrefix(name, "svc/") })
	}))
}

// portFlags name one protocol and port, and perhaps a family.
type portFlags struct {
	proto  string
	number int
	family policy.Family
}

func (f *portFlags) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.proto, "proto", "tcp", "`protocol`, by name or number")
	cmd.Flags().IntVar(&f.number, "port", 0, "destination `port`, for tcp, udp and sctp")
	cmd.Flags().Var(&f.family, "family", "judge flows of this family (default: IPv4 where both ends have it)")
	// The flags exist.
	_ = cmd.RegisterFlagCompletionFunc("family", fixed("ipv4", "ipv6"))
	_ = cmd.RegisterFlagCompletionFunc("proto", fixed(slices.DeleteFunc(protocolNames(), func(name string) bool {
		return name == policy.AnyProtocol.String()
	})...))
}

func (f *portFlags) parse(cmd *cobra.Command) (reach.Port, error) {
	protocol, err := policy.ParseProtocol(f.proto)
	switch given := cmd.Flags().Changed("port"); {
	case err != nil:
		err = usageError(err)
	case protocol == policy.AnyProtocol:
		err = usagef("a flow has one protocol: pass another --proto than %s", protocol)
	case protocol == policy.ICMPv6 && f.family == policy.IPv4:
		err = usagef("%s does not go with --family ipv4: use icmp", protocol)
	case given && !protocol.HasPorts():
		err = usagef("--port goes with tcp, udp or sctp: %s has no ports", protocol)
	case given && (f.number < 1 || f.number > 65535):
		err = usagef("--port %d: use a number from 1 to 65535", f.number)
	case !given && protocol.HasPorts():
		err = usagef("a flow over %s needs --port", protocol)
	}
	return reach.Port{Protocol: protocol, Number: uint16(f.number & 0xffff)}, err
}
