# The agent says on an overlay Pod what its leased address is, and whether probes reach it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: juneau-node-status}
rules:
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: juneau-node-status}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: juneau-node-status}
subjects:
  - {kind: ServiceAccount, name: juneau-node, namespace: juneau-system}
---
# RBAC cannot narrow that to one node's Pods or to two conditions, so this does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: juneau-node-status}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status]}
  matchConditions:
    - name: agent
      expression: request.userInfo.username == 'system:serviceaccount:juneau-system:juneau-node'
  variables:
    - name: own
      expression: "['juneau.loutres.me/LeasedAddress', 'juneau.loutres.me/Probes']"
    # Each pair is compared both ways, to find a field that was added and one that was removed.
    - name: pairs
      expression: "[[dyn(object), dyn(oldObject)], [dyn(oldObject), dyn(object)]]"
  validations:
    - message: an agent may write only to the Pods of its own node
      expression: >-
        object.spec.?nodeName.orValue('') in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
    - message: an agent may write only to Pods that name a Subnet
      expression: oldObject.metadata.?annotations[?'juneau.loutres.me/subnet'].hasValue()
    - message: an agent may not change a Pod's metadata
      expression: >-
        variables.pairs.all(p, p[0].metadata.all(field,
          field == 'managedFields' || field in p[1].metadata && p[0].metadata[field] == p[1].metadata[field]))
    - message: an agent may change only its own conditions in a Pod's status
      expression: >-
        variables.pairs.all(p, p[0].status.all(field,
          field == 'conditions' || field in p[1].status && p[0].status[field] == p[1].status[field])) &&
        variables.pairs.all(p, p[0].status.?conditions.orValue([]).all(c,
          c.type in variables.own || c in p[1].status.?conditions.orValue([])))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: juneau-node-status}
spec:
  policyName: juneau-node-status
  validationActions: [Deny]
