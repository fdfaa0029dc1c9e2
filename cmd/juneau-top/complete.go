package main

import (
	"context"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/cli/watch"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/lab"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

// completionTimeout bounds a completion, during which a shell shows nothing.
// It allows for a port-forward to a distant cluster.
const completionTimeout = 3 * time.Second

// completer completes command lines. Whatever it cannot learn it leaves out, in silence.
type completer struct{ target *target }

// addCompletions gives every command under root its completions.
func addCompletions(root *cobra.Command, t *target) {
	c := completer{t}
	// By "COMMAND --FLAG", or by "--FLAG" for every command that has it.
	flags := map[string]cobra.CompletionFunc{
		"--lab":                words(lab.Names),
		"--context":            words(sectionNames(t.kube, func(c *clientcmdapi.Config) map[string]*clientcmdapi.Context { return c.Contexts })),
		"--cluster":            words(sectionNames(t.kube, func(c *clientcmdapi.Config) map[string]*clientcmdapi.Cluster { return c.Clusters })),
		"--user":               words(sectionNames(t.kube, func(c *clientcmdapi.Config) map[string]*clientcmdapi.AuthInfo { return c.AuthInfos })),
		"--namespace":          c.from(namespaceNames),
		"--node":               c.nodeList,
		"trace --from":         (&modelSource{target: t}).completeEnd(true),
		"trace --to":           (&modelSource{target: t}).completeEnd(false),
		"--from-pod":           c.from(podNames),
		"--to-pod":             c.from(podNames),
		"--to-service":         c.from(serviceNames),
		"--from-ip":            c.from(podAddresses),
		"--to-ip":              c.from(podAddresses),
		"--family":             fixed("ipv4", "ipv6"),
		"--proto":              words(protocolNames),
		"--expect":             fixed(string(watch.Allow), string(watch.Drop)),
		"trace --expect":       fixed(string(watch.Allow), string(watch.Drop), string(watch.Connect)),
		"--filter":             c.eventFilter,
		"bpf dump --filter":    c.mapFilter,
		"bpf dump --inner-key": c.mapFilter,
		"check --output":       fixed("text", "json"),
	}
	arguments := map[string]cobra.CompletionFunc{
		"trace":           c.traceEnd,
		"bpf dump":        firstArgument(c.from(mapNames)),
		"lab exec":        firstArgument(c.from(labNamespaces)),
		"lab agent kill":  firstArgument(c.from(nodeNames)),
		"lab agent start": firstArgument(c.from(nodeNames)),
		"lab agent log":   firstArgument(c.from(nodeNames)),
	}
	var visit func(cmd *cobra.Command, path string)
	visit = func(cmd *cobra.Command, path string) {
		if complete := arguments[path]; complete != nil {
			cmd.ValidArgsFunction = complete
		} else if cmd.ValidArgsFunction == nil && !strings.HasPrefix(cmd.Use, cmd.Name()+" FILE") {
			cmd.ValidArgsFunction = cobra.NoFileCompletions
		}
		register := func(flag *pflag.Flag) {
			complete := flags[path+" --"+flag.Name]
			if complete == nil {
				complete = flags["--"+flag.Name]
			}
			if takes, _ := pflag.UnquoteUsage(flag); complete == nil && !takesPath(flag.Name, takes) {
				complete = cobra.NoFileCompletions
			}
			if complete != nil {
				// This fails only for a flag that brought its own completions.
				_ = cmd.RegisterFlagCompletionFunc(flag.Name, complete)
			}
		}
		cmd.Flags().VisitAll(register)
		cmd.PersistentFlags().VisitAll(register)
		for _, sub := range cmd.Commands() {
			visit(sub, strings.TrimSpace(path+" "+sub.Name()))
		}
	}
	visit(root, "")
}

func takesPath(flag, takes string) bool {
	return takes == "file" || takes == "folder" || slices.Contains([]string{"filename", "addr", "certificate-authority", "client-certificate", "client-key"}, flag)
}

// offer returns the words that begin with typed, but for any that a shell could
// take for more than a word: names come from the cluster.
func offer(typed string, words []string) ([]string, cobra.ShellCompDirective) {
	words = slices.DeleteFunc(slices.Clone(words), func(word string) bool {
		rest, begins := strings.CutPrefix(word, typed)
		return !begins || strings.ContainsFunc(rest, func(r rune) bool {
			return r <= ' ' || r > '~' || strings.ContainsRune("\"'`$\\;&|<>(){}[]*?!#~", r)
		})
	})
	slices.Sort(words)
	return slices.Compact(words), cobra.ShellCompDirectiveNoFileComp
}

// byParts offers the names of Externals only up to their next slash while they are too many to read.
func byParts(complete cobra.CompletionFunc) cobra.CompletionFunc {
	const readable = 64
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		names, directive := complete(cmd, args, typed)
		if len(names) <= readable {
			return names, directive
		}
		for i, name := range names {
			if next := strings.IndexByte(name[len(typed):], '/'); next >= 0 && (strings.HasPrefix(name, "external/") || strings.HasPrefix(name, "remote/")) {
				names[i] = name[:len(typed)+next+1]
			}
		}
		if names = slices.Compact(names); len(names) == 1 {
			directive |= cobra.ShellCompDirectiveNoSpace
		}
		return names, directive
	}
}

func words(list func() []string) cobra.CompletionFunc {
	return func(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		return offer(typed, list())
	}
}

func fixed(list ...string) cobra.CompletionFunc { return words(func() []string { return list }) }

func firstArgument(complete cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return complete(cmd, args, typed)
	}
}

func protocolNames() []string {
	return append(text.Names(policy.NamedProtocols(), policy.Protocol.String), policy.AnyProtocol.String())
}

// ask runs a question on the target, if that can be reached.
func (c completer) ask(cmd *cobra.Command, question func(context.Context, *client.Cluster)) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	// Every node is asked, since --node may be what is being typed.
	whole := *c.target
	whole.nodes, whole.namespace, whole.selector = nil, "", ""
	if strings.HasPrefix(cmd.CommandPath(), cmd.Root().CommandPath()+" lab ") {
		whole.lab = whole.labName()
	}
	if cluster, err := whole.connect(ctx); err == nil {
		defer cluster.Close()
		question(ctx, cluster)
	}
}

// nodeList completes the last of nodes that are separated by commas.
func (c completer) nodeList(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	before := typed[:strings.LastIndexByte(typed, ',')+1]
	return c.from(func(_ context.Context, cluster *client.Cluster) (lists []string) {
		for _, node := range cluster.Known() {
			if !slices.Contains(strings.Split(before, ","), node) {
				lists = append(lists, before+node)
			}
		}
		return lists
	})(cmd, nil, typed)
}

func (c completer) traceEnd(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	switch strings.Join(args, " ") {
	case "":
		ends, directive := (&modelSource{target: c.target}).completeEnd(true)(cmd, args, typed)
		ends, _ = offer(typed, append(ends, "pod", "ip"))
		return ends, directive
	case "pod":
		return c.from(podNames)(cmd, args, typed)
	case "ip":
		return c.from(podAddresses)(cmd, args, typed)
	}
	return nil, cobra.ShellCompDirectiveNoFileComp
}

// from offers the words that list finds on the target.
func (c completer) from(list func(context.Context, *client.Cluster) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		var names []string
		c.ask(cmd, func(ctx context.Context, cluster *client.Cluster) { names = list(ctx, cluster) })
		return offer(typed, names)
	}
}

func nodeNames(_ context.Context, cluster *client.Cluster) []string { return cluster.Known() }

func podNames(ctx context.Context, cluster *client.Cluster) []string {
	pods, _ := cluster.Pods(ctx) // There are then none to offer.
	return text.Names(pods, (*nodev1.Pod).GetName)
}

func podAddresses(ctx context.Context, cluster *client.Cluster) (addresses []string) {
	pods, _ := cluster.Pods(ctx) // There are then none to offer.
	for _, pod := range pods {
		addresses = append(addresses, text.Names(client.Addresses(pod), netip.Addr.String)...)
	}
	return addresses
}

func labNamespaces(ctx context.Context, cluster *client.Cluster) []string {
	names := podNames(ctx, cluster)
	for _, node := range cluster.Known() {
		names = append(names, "node/"+node)
	}
	return names
}

func serviceNames(ctx context.Context, cluster *client.Cluster) []string {
	names, _ := cluster.Services(ctx) // There are then none to offer.
	return names
}

func mapNames(ctx context.Context, cluster *client.Cluster) []string {
	return text.Names(slices.Concat(cluster.Maps(ctx).Values()...), (*nodev1.Map).GetName)
}

// invokedAs adapts root to the name of the program's file, and returns the
// arguments to run it with. kubectl runs kubectl-juneau for "kubectl juneau", and
// kubectl_complete-juneau to complete it.
func invokedAs(root *cobra.Command, argv []string) []string {
	switch strings.TrimSuffix(filepath.Base(argv[0]), ".exe") {
	case "kubectl-juneau":
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl juneau"}
	case "kubectl_complete-juneau":
		return append([]string{cobra.ShellCompRequestCmd}, argv[1:]...)
	}
	return argv[1:]
}
