package install

import (
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"
)

// roles returns the Roles and ClusterRoles of a folder of deploy/.
func roles(t *testing.T, folder string) (all []rbacv1.ClusterRole) {
	t.Helper()
	for object := range strings.SplitSeq(render(t, folder), "\n---\n") {
		var role rbacv1.ClusterRole
		if err := yaml.Unmarshal([]byte(object), &role); err != nil {
			t.Fatal(err)
		}
		if strings.HasSuffix(role.Kind, "Role") {
			all = append(all, role)
		}
	}
	if len(all) == 0 {
		t.Fatalf("deploy/%s has no role", folder)
	}
	return all
}

func TestOnlyAnAdministratorMayAddAPeer(t *testing.T) {
	writes := func(verb string) bool { return !slices.Contains([]string{"get", "list", "watch"}, verb) }
	for _, folder := range []string{"enforce", "observe", "remote"} {
		for _, role := range roles(t, folder) {
			for label := range role.Labels {
				if strings.Contains(label, "aggregate-to") {
					t.Errorf("%s: %s joins a default role", folder, role.Name)
				}
			}
			guarded := []string{"*", "externalworkloads", "remoteclusters", "accesscontrolpolicies"}
			if role.Name != "juneau-controller" {
				guarded = append(guarded, "remotepodslices")
			}
			for _, rule := range role.Rules {
				for _, resource := range rule.Resources {
					if slices.ContainsFunc(rule.Verbs, writes) && (folder == "remote" || slices.Contains(guarded, resource)) {
						t.Errorf("%s: %s may %v %s", folder, role.Name, rule.Verbs, resource)
					}
				}
			}
		}
	}
}
