package main

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"github.com/spf13/pflag"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // As in kubectl.
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/klog/v2"

	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/client/kubeaccess"
	"github.com/juneau-top/juneau-top/internal/text/nearest"
)

// kubeconfig holds kubectl's flags.
type kubeconfig struct {
	path      string
	overrides clientcmd.ConfigOverrides
	flags     *pflag.FlagSet
}

func (k *kubeconfig) addFlags(to *pflag.FlagSet) {
	k.flags = pflag.NewFlagSet("kubectl", pflag.ContinueOnError)
	k.flags.StringVar(&k.path, clientcmd.RecommendedConfigPathFlag, "", "use this kubeconfig `file`; kubectl's --server, --token, --user and so on work too")
	names := clientcmd.RecommendedConfigOverrideFlags("")
	// The agents' namespace is fixed, and commands have a --namespace of their own.
	names.ContextOverrideFlags.Namespace.LongName = ""
	names.ClusterOverrideFlags.APIServer.ShortName = "s"
	clientcmd.BindOverrideFlags(&k.overrides, k.flags, names)
	// All twenty would bury each command's own flags in its help.
	shown := map[string]string{
		clientcmd.RecommendedConfigPathFlag: "",
		clientcmd.FlagContext:               "use the kubeconfig context of this `name` (default: the current one)",
		clientcmd.FlagImpersonate:           "act as this `user`",
		clientcmd.FlagTimeout:               "give up on a request to the API server after this `duration` (default 30s)",
	}
	k.flags.VisitAll(func(flag *pflag.Flag) {
		usage, show := shown[flag.Name]
		flag.Usage, flag.Hidden = cmp.Or(usage, flag.Usage), !show
	})
	k.flags.Lookup(clientcmd.FlagTimeout).DefValue = ""
	to.AddFlagSet(k.flags)
}

// given returns one of the flags that were passed, or "".
func (k *kubeconfig) given() (name string) {
	k.flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed {
			name = "--" + flag.Name
		}
	})
	return name
}

func (k *kubeconfig) rules() *clientcmd.ClientConfigLoadingRules {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules = k.path, nil
	return rules
}

func (k *kubeconfig) load() (*clientcmdapi.Config, error) {
	// client-go would log on stderr, across the console. Its errors come back too.
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))
	config, err := k.rules().Load()
	if err != nil {
		return nil, fmt.Errorf("read the kubeconfig: %w", err)
	}
	return config, nil
}

// current returns the current context, or "" if there is none that can be read.
func (k *kubeconfig) current() string {
	config, err := k.load()
	if err != nil {
		return ""
	}
	return config.CurrentContext
}

// sectionNames lists the entries of one of the kubeconfig's sections, for completion.
func sectionNames[T any](k *kubeconfig, section func(*clientcmdapi.Config) map[string]T) func() []string {
	return func() []string {
		config, err := k.load()
		if err != nil {
			return nil
		}
		return slices.Collect(maps.Keys(section(config)))
	}
}

func (k *kubeconfig) connect(ctx context.Context, config *clientcmdapi.Config) (*client.Cluster, error) {
	name := cmp.Or(k.overrides.CurrentContext, config.CurrentContext)
	if name != "" && config.Contexts[name] == nil {
		return nil, nearest.Unknown("kubeconfig context", name, slices.Sorted(maps.Keys(config.Contexts)))
	}
	rest, err := clientcmd.NewNonInteractiveClientConfig(*config, name, &k.overrides, k.rules()).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, usagef("%s needs a cluster, and the kubeconfig has no current context: pass --context or --server", k.given())
	}
	if err != nil {
		return nil, fmt.Errorf("read the kubeconfig: %w", err)
	}
	// The name must not be that of a context whose server a flag has replaced.
	return kubeaccess.Connect(ctx, cmp.Or(k.overrides.ClusterInfo.Server, k.overrides.Context.Cluster, name, rest.Host), rest)
}
