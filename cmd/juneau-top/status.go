package main

import (
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/cli/output"
	"github.com/juneau-top/juneau-top/internal/cli/report"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/install/version"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

// versions is what the version command reports.
type versions struct {
	version.Build
	Agents []agentVersion `json:"agents,omitempty"`
}

type agentVersion struct {
	Node    string `json:"node"`
	Version string `json:"version"`
}

func newVersionCommand(t *target) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "version",
		Short: "Show the build of this program, and the agents' versions",
		Long: `Show the version, commit, Go release and platform of this program. Given a target
(--context, --kubeconfig, --lab, --addr or --node), also show each agent's version.`,
		Args: cobra.NoArgs,
	}
	format := output.AddFlag(cmd, output.Table, output.JSON, output.YAML)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		v := versions{Build: version.Current()}
		var unreached error
		if len(t.given())+len(t.nodes) > 0 {
			v.Agents, unreached = agentVersions(cmd, t)
		}
		// The client's version is printed even if no agent answers: a bug report needs it.
		if err := v.write(cmd.OutOrStdout(), *format); err != nil {
			return err
		}
		return unreached
	}
	return cmd
}

func agentVersions(cmd *cobra.Command, t *target) ([]agentVersion, error) {
	results, err := askNodes(cmd, t, (*client.Cluster).Versions)
	var agents []agentVersion
	for _, r := range results {
		agents = append(agents, agentVersion{r.Node, r.Value})
	}
	return agents, err
}

func (v versions) write(w io.Writer, format output.Format) error {
	if format == output.JSON {
		return output.WriteJSON(w, v)
	}
	if format == output.YAML {
		return output.WriteYAML(w, v)
	}
	if _, err := fmt.Fprintln(w, "juneau-top", v.Build); err != nil || len(v.Agents) == 0 {
		return err
	}
	var rows [][]string
	for _, agent := range v.Agents {
		rows = append(rows, []string{agent.Node, agent.Version})
	}
	return output.WriteTable(w, []string{"node", "agent"}, rows)
}

// warnOfUnread says if an answer worked out from the model may differ from the agents'.
func warnOfUnread(cmd *cobra.Command, model *policy.Model) {
	if len(model.Unread) > 0 {
		notice(cmd, "warning: the agents enforce kinds of object that juneau-top %s does not know, such as that of %s: "+
			"this answer leaves them out, so upgrade juneau-top", version.String(), model.Unread[0])
	}
}

func newStatusCommand(t *target) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show each node's epoch, programs, map use, lost events and problems",
		Args:  cobra.NoArgs,
	}
	format := output.AddFlag(cmd, output.Table, output.JSON, output.YAML)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cluster, err := t.survey(cmd)
		if err != nil {
			return err
		}
		defer cluster.Close()
		results, err := answers(cmd, cluster.Status(cmd.Context()))
		if err != nil {
			return err
		}
		withoutAgent, err := cluster.NodesWithoutAgent(cmd.Context())
		if err != nil {
			notice(cmd, "warning: cannot tell whether every node has an agent: %v", err)
		}
		withoutAgent = slices.DeleteFunc(withoutAgent, func(node string) bool { return !t.selects(node) })
		for i := range results {
			results[i].Value = cluster.Scope().Status(results[i].Value)
		}
		return report.Status(cmd.OutOrStdout(), *format, results.Values(), withoutAgent)
	}
	return cmd
}

// warnOfEngines says which other NetworkPolicy engines the nodes have found, and returns their names.
func warnOfEngines(cmd *cobra.Command, statuses []*nodev1.StatusResponse) []string {
	nodes := map[string][]string{}
	for _, status := range statuses {
		for _, engine := range status.GetPolicyEngines() {
			nodes[engine.GetName()] = append(nodes[engine.GetName()], status.GetNode())
		}
	}
	engines := slices.Sorted(maps.Keys(nodes))
	for _, engine := range engines {
		notice(cmd, "warning: %s was found on %s, and %s", engine, someOf(nodes[engine]), report.EngineCaution(engine))
	}
	return engines
}

// someOf names the first of the nodes, and counts the others.
func someOf(nodes []string) string {
	if len(nodes) == 1 {
		return nodes[0]
	}
	return nodes[0] + " and " + text.Count(len(nodes)-1, "other node")
}
