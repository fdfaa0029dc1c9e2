---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: accesscontrolpolicies.juneau.loutres.me
spec:
  group: juneau.loutres.me
  names:
    categories:
    - juneau
    kind: AccessControlPolicy
    listKind: AccessControlPolicyList
    plural: accesscontrolpolicies
    singular: accesscontrolpolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.isolate
      name: Isolate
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
        description: AccessControlPolicy says which applications may connect to which
          Pods, in any namespace.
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
            description: AccessControlPolicySpec is what an AccessControlPolicy's
              author asks for.
            properties:
              isolate:
                default: true
                description: Isolate, unless it is false, closes the resources to
                  all that no rule admits.
                type: boolean
              statements:
                items:
                  description: Statement lets each of its subjects connect to each
                    of its resources.
                  properties:
                    actions:
                      description: Actions are ports such as tcp/6379 or udp/5000-5100,
                        or names of a resource's ports.
                      items:
                        maxLength: 16
                        type: string
                        x-kubernetes-validations:
                        - message: must be tcp, udp or sctp with a port from 1 to
                            65535 or a range, such as tcp/6379 or udp/5000-5100
                          rule: '!self.contains(''/'') || self.matches(''^(?i:tcp|udp|sctp)/[1-9][0-9]*(-[1-9][0-9]*)?$'')'
                        - message: must be a port such as tcp/6379, or a port's name
                            such as http
                          rule: self.contains('/') || size(self) <= 15 && self.matches('^([0-9]+-)*[0-9]*[a-z](-?[a-z0-9])*$')
                        - message: has a port above 65535
                          rule: '!self.matches(''/([0-9]+-)?[0-9]+$'') || int(self.find(''[0-9]+$''))
                            <= 65535'
                        - message: is a range that ends before it starts
                          rule: '!self.matches(''/[0-9]+-[0-9]+$'') || int(self.find(''[0-9]+''))
                            <= int(self.find(''[0-9]+$''))'
                      maxItems: 256
                      minItems: 1
                      type: array
                    effect:
                      description: Effect is allow.
                      enum:
                      - allow
                      type: string
                    resources:
                      description: Resources are label selectors of Pods, written
                        likewise.
                      items:
                        pattern: ^(((^|,) *(! *((\d+[-_]|(\d+[./]?)?[A-Za-z])[-\w./]*|\d+)|((\d+[-_]|(\d+[./]?)?[A-Za-z])[-\w./]*|\d+)(
                          *(==?|!=) *[-\w.]*| +(not)?in *\([-\w., ]*\))?) *)+)$
                        type: string
                      maxItems: 256
                      minItems: 1
                      type: array
                    subjects:
                      description: |-
                        Subjects are label selectors as kubectl writes them, such as appid=888, or CIDRs.
                        The key kubernetes.io/metadata.name stands for the name of the namespace.
                      items:
                        pattern: ^(((^|,) *(! *((\d+[-_]|(\d+[./]?)?[A-Za-z])[-\w./]*|\d+)|((\d+[-_]|(\d+[./]?)?[A-Za-z])[-\w./]*|\d+)(
                          *(==?|!=) *[-\w.]*| +(not)?in *\([-\w., ]*\))?) *)+|((25[0-5]|(2[0-4]|1\d|[1-9])?\d)\.){3}(25[0-5]|(2[0-4]|1\d|[1-9])?\d)/(3[0-2]|[12]?\d)|(?i:([\da-f]{1,4}:){7}[\da-f]{1,4}|(([\da-f]{1,4}:){1,7}|:)((:[\da-f]{1,4}){1,7}|:))/(12[0-8]|(1[01]|[1-9])?\d))$
                        type: string
                      maxItems: 256
                      minItems: 1
                      type: array
                  required:
                  - actions
                  - effect
                  - resources
                  - subjects
                  type: object
                maxItems: 256
                minItems: 1
                type: array
            required:
            - statements
            type: object
          status:
            description: Status is what the controller says of an object.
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
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
