package kubeaccess

import (
	"context"
	"errors"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/rest"

	"github.com/juneau-top/juneau-top/internal/install"
)

const pageSize = 500

// pod is all that is kept of a Pod.
type pod struct {
	name, node string
	// status is as kubectl prints it, such as Running or CrashLoopBackOff.
	status string
}

func (p pod) running() bool { return p.status == "Running" }

// agents returns the agent's Pod of each node.
func (a *api) agents(ctx context.Context) (map[string]pod, error) {
	agents := map[string]pod{}
	for next := ""; ; {
		request := a.listAgents().Param("limit", strconv.Itoa(pageSize))
		if next != "" {
			request.Param("continue", next)
		}
		page, following, err := readPods(ctx, request)
		if err != nil {
			return nil, a.explain(err, listPods)
		}
		keepBest(agents, page)
		if next = following; next == "" {
			return agents, nil
		}
	}
}

// agentOn returns the agent's Pod of one node.
func (a *api) agentOn(ctx context.Context, node string) (pod, error) {
	// Version 0 is answered from the API server's cache, which is indexed by node.
	found, _, err := readPods(ctx, a.listAgents().Param("resourceVersion", "0").
		Param("fieldSelector", fields.OneTermEqualSelector("spec.nodeName", node).String()))
	if err != nil {
		return pod{}, a.explain(err, listPods)
	}
	agents := map[string]pod{}
	keepBest(agents, found)
	agent, ok := agents[node]
	if !ok {
		return pod{}, errors.New("the node has no agent's Pod")
	}
	return agent, nil
}

func (a *api) listAgents() *rest.Request {
	return a.core.Get().Namespace(install.Namespace).Resource("pods").Param("labelSelector", install.AgentSelector)
}

// keepBest prefers the Pod that runs, where a rollout has left two on a node.
func keepBest(agents map[string]pod, pods []pod) {
	for _, p := range pods {
		if p.node != "" && !agents[p.node].running() {
			agents[p.node] = p
		}
	}
}

// readPods also returns the token of the next page. It asks for the table that
// kubectl prints, the smallest form that has the node: metadata alone lacks it.
func readPods(ctx context.Context, request *rest.Request) (pods []pod, next string, err error) {
	table, err := fetch[metav1.Table](ctx, request.
		SetHeader("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io").Param("includeObject", string(metav1.IncludeNone)))
	if err != nil {
		return nil, "", err
	}
	for _, row := range table.Rows {
		cell := func(column string) string {
			i := slices.IndexFunc(table.ColumnDefinitions, func(c metav1.TableColumnDefinition) bool { return c.Name == column })
			if i < 0 || i >= len(row.Cells) || row.Cells[i] == "<none>" {
				return ""
			}
			text, _ := row.Cells[i].(string)
			return text
		}
		pods = append(pods, pod{name: cell("Name"), node: cell("Node"), status: cell("Status")})
	}
	return pods, table.Continue, nil
}
