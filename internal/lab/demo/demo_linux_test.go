package demo

import (
	"reflect"
	"slices"
	"testing"
)

func TestRuleChangeTouchesOnlyTheAPIsGroup(t *testing.T) {
	open, closed, err := bundles()
	if err != nil {
		t.Fatal(err)
	}
	if len(open.Notices) > 0 {
		t.Errorf("the shop loads with notices: %v", open.Notices)
	}
	var changed []string
	after := closed.Model()
	for _, object := range open.Objects {
		if !reflect.DeepEqual(object, after.Get(object.Ref())) {
			changed = append(changed, object.Ref().String())
		}
	}
	if want := []string{"SecurityGroup/api-sg"}; !slices.Equal(changed, want) {
		t.Errorf("the change touches %v, want %v", changed, want)
	}
}

func TestTrafficNamesOnlyAddressesOfTheShop(t *testing.T) {
	open, _, err := bundles()
	if err != nil {
		t.Fatal(err)
	}
	var names []destination
	for _, f := range flows {
		names = append(names, f.from, f.to)
	}
	for _, s := range servers {
		names = append(names, s.pod)
	}
	model := open.Model()
	for _, name := range names {
		if !addressIn(model, name).IsValid() {
			t.Errorf("the shop has no %s", name.Ref())
		}
	}
}
