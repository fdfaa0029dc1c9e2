---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: vpcs.juneau.loutres.me
spec:
  group: juneau.loutres.me
  names:
    categories:
    - juneau
    kind: Vpc
    listKind: VpcList
    plural: vpcs
    singular: vpc
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.id
      name: ID
      type: integer
    - jsonPath: .spec.enforceSecurityGroups
      name: Enforce-Groups
      type: boolean
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Vpc is an isolated address space. Vpc "default" always exists.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: VpcSpec is what a Vpc's author asks for.
            properties:
              endpointPool:
                description: EndpointPool is one of Juneau's routing fields. It is
                  accepted and does nothing.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              enforceSecurityGroups:
                description: EnforceSecurityGroups denies all traffic of a Pod that
                  has no SecurityGroup.
                type: boolean
              service:
                description: |-
                  Service, as {consume: true}, lets the Vpc's Pods use its own Services and the shared
                  ones of Vpc default. Juneau's other fields in it are accepted and do nothing.
                type: object
                x-kubernetes-preserve-unknown-fields: true
            type: object
          status:
            description: VpcStatus is what was allocated to a Vpc.
            properties:
              conditions:
                description: Conditions holds Ready, which says whether the object
                  can be enforced as written.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              id:
                description: ID is the Vpc's number on the wire. It is 1 for Vpc default,
                  and only for it.
                format: int32
                maximum: 16777215
                minimum: 1
                type: integer
            type: object
        type: object
        x-kubernetes-validations:
        - message: status.id is 1 for Vpc default, and only for it
          rule: '!has(self.status) || !has(self.status.id) || (self.status.id == 1)
            == (self.metadata.name == ''default'')'
        - message: status.id cannot change once it is set
          rule: '!has(oldSelf.status) || !has(oldSelf.status.id) || has(self.status)
            && has(self.status.id) && self.status.id == oldSelf.status.id'
    served: true
    storage: true
    subresources:
      status: {}
