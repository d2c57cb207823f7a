version: "2"

run:
  build-tags: [slow]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

linters:
  default: standard
  enable:
    - bodyclose
    - depguard
    - errorlint
    - misspell
    - nolintlint
    - unconvert
  settings:
    depguard:
      rules:
        # Arrows point one way: cmd, bench and dev, then the roles, then internal and guest.
        wiring:
          files: ["${config-path}/{builder,gateway,invoker,internal,guest,manifests}/**", "!$test", "!**/{vmtest,guesttest,bustest}/*"]
          list-mode: lax
          deny:
            - {pkg: github.com/soukhq/souk/cmd, desc: &wiring "it is wiring, and may import a role"}
            - {pkg: github.com/soukhq/souk/bench, desc: *wiring}
            - {pkg: github.com/soukhq/souk/dev, desc: "only developers run it"}
        roles:
          files: ["${config-path}/{builder,gateway,invoker,internal,guest,manifests}/**", "!$test"]
          list-mode: lax
          # Go itself keeps each of these to its own role.
          allow:
            - github.com/soukhq/souk/builder/internal
            - github.com/soukhq/souk/gateway/internal
            - github.com/soukhq/souk/invoker/internal
          deny:
            - {pkg: github.com/soukhq/souk/builder, desc: &role "only the wiring imports a role; roles talk through internal/wire"}
            - {pkg: github.com/soukhq/souk/gateway, desc: *role}
            - {pkg: github.com/soukhq/souk/invoker, desc: *role}
        domain:
          # The builder's install/golang.go gives the SDK's source to Go agents, and uses none of its types.
          files: ["${config-path}/{builder,invoker,internal,guest}/**", "!$test", "!**/install/golang.go"]
          list-mode: lax
          deny:
            - {pkg: github.com/soukhq/souk/sdk, desc: "its types are the API's; the inside has those of internal/run"}
        # The marketplace's resources (accounts, builds, money, pages, problems) are still the SDK's types, which keeps other files out.
        runs:
          files:
            - "${config-path}/gateway/internal/placement/**"
            - "${config-path}/gateway/internal/records/{events,files,outline,outputs,record,retention,timeline}.go"
            - "${config-path}/gateway/internal/{auditlog/format,forensics/compare,runs/hosts,runs/stop,runs/sweep}.go"
            - "!$test"
          list-mode: lax
          deny:
            - {pkg: github.com/soukhq/souk/sdk, desc: "gateway/internal/public maps a run to the API's types"}
        edge:
          files: ["${config-path}/gateway/**", "!$test", "!**/gateway/internal/{api,webhooks}/*"]
          list-mode: lax
          deny:
            - {pkg: github.com/soukhq/souk/gateway/internal/public, desc: "only what answers a caller shows a run"}
        product:
          files: ["${config-path}/{cmd,bench}/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/soukhq/souk/dev, desc: "only developers run it"}
        # Init is built from these folders alone, and is frozen into every image.
        init:
          files: ["${config-path}/guest/{pid1,procs,proto,serving,tools}/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/soukhq/souk/internal, desc: "it is the host's"}
        # The workspace lets the SDK compile with modules that its own go.mod lacks.
        sdk:
          files: ["${config-path}/sdk/go/**"]
          list-mode: strict
          allow: [$gostd, github.com/soukhq/souk/sdk/go]
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt]
