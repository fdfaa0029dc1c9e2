package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// AddToScheme registers the kinds and their lists.
func AddToScheme(scheme *runtime.Scheme) error {
	version := schema.GroupVersion{Group: Group, Version: Version}
	scheme.AddKnownTypes(version,
		&Vpc{}, &VpcList{},
		&Subnet{}, &SubnetList{},
		&NetworkACL{}, &NetworkACLList{},
		&SecurityGroup{}, &SecurityGroupList{},
		&NATGateway{}, &NATGatewayList{},
		&RouteTable{}, &RouteTableList{},
		&ExternalWorkload{}, &ExternalWorkloadList{},
		&RemoteCluster{}, &RemoteClusterList{},
		&RemotePodSlice{}, &RemotePodSliceList{},
		&AccessControlPolicy{}, &AccessControlPolicyList{},
	)
	metav1.AddToGroupVersion(scheme, version)
	return nil
}
