package main

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/juneau-top/juneau-top/internal/cli/output"
	"github.com/juneau-top/juneau-top/internal/cli/render"
	"github.com/juneau-top/juneau-top/internal/explain/describe"
	"github.com/juneau-top/juneau-top/internal/explain/reach"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text/nearest"
)

func newDescribeCommand(t *target) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "describe",
		Short: "Show as a tree what applies to a Pod, Vpc, Subnet or Service",
		Example: `  juneau-top describe pod shop/db
  juneau-top describe service metrics -n ops -o yaml
  juneau-top describe vpc shop -f manifests/`,
	}
	for _, kind := range describe.Kinds() {
		cmd.AddCommand(newDescribeKindCommand(t, kind))
	}
	return cmd
}

func newDescribeKindCommand(t *target, kind policy.Kind) *cobra.Command {
	source, word := &modelSource{target: t}, strings.ToLower(string(kind))
	cmd := &cobra.Command{
		Use:               word + " NAME",
		Aliases:           append([]string{word + "s"}, map[policy.Kind][]string{policy.KindPod: {"po"}, policy.KindService: {"svc"}}[kind]...),
		Short:             "Show what applies to a " + string(kind),
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: source.complete(func(m *policy.Model) []string { return describe.Names(m, kind) }),
	}
	source.addFlag(cmd)
	format := output.AddFlag(cmd, output.Tree, output.JSON, output.YAML)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if t.selector != "" {
			return usagef("describe takes one object by its name, and no --selector")
		}
		ref := policy.Ref{Kind: kind, Name: args[0]}
		if slices.Contains([]policy.Kind{policy.KindPod, policy.KindService}, kind) {
			ref.Namespace = cmp.Or(t.namespace, "default")
			if namespace, name, qualified := strings.Cut(args[0], "/"); qualified {
				ref.Namespace, ref.Name = namespace, name
			}
			source.ends = []reach.Name{{Ref: ref}}
			t.warnOutside(cmd, ref.Namespace)
		} else if t.namespace != "" {
			return usagef("describe %s does not take -n: a %s has no namespace", word, kind)
		}
		model, err := source.model(cmd)
		if err != nil {
			return err
		}
		tree := describe.Object(model, ref)
		if tree == nil {
			return source.qualify(cmd, nearest.Unknown(string(kind), strings.TrimPrefix(ref.Namespace+"/"+ref.Name, "/"), describe.Names(model, kind)))
		}
		if source.gaps.Addresses[policy.NewPodName(ref.Namespace, ref.Name)] != nil && kind == policy.KindPod {
			tree.Notes = append(tree.Notes, "the files give it no address, so this one is made up")
		}
		tree.Incomplete = source.gaps.Caveats(model, nil)
		switch *format {
		case output.JSON:
			return output.WriteJSON(cmd.OutOrStdout(), tree)
		case output.YAML:
			return output.WriteYAML(cmd.OutOrStdout(), tree)
		default:
			return errors.Join(render.Description(cmd.OutOrStdout(), tree), render.Caveats(cmd.OutOrStdout(), tree.Incomplete))
		}
	}
	return cmd
}
