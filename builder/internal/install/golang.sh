# shellcheck shell=sh
# Runs in the build VM: compiles the package in $MAIN to $PROGRAM, or with $DEPENDENCIES only what it imports from other modules.
# Under emulation each run of the go command is costly, so there are few.
sdk=github.com/soukhq/souk/sdk/go
export GOPATH=/run/go GOTMPDIR=/run GOCACHE=/run/cache GOFLAGS="$GOFLAGS -tags=souk"
export GOMODCACHE="${DEPENDENCIES:+$LAYER}/opt/go-modules"
export GOGC=400 GOMEMLIMIT=350MiB GODEBUG="$GODEBUG,asyncpreemptoff=1"
mkdir -p /root/.config/go/telemetry
echo off >/root/.config/go/telemetry/mode

module=$PWD/$MAIN
until [ -f "$module/go.mod" ] || [ "$module" = "$PWD" ]; do module=$(dirname "$module"); done
[ -f "$module/go.mod" ] || go mod init agent 2>/dev/null
grep -rhoE --include='*.go' '"[a-z0-9.-]+\.[a-z]+/[^"]*"' . >/run/imports || true

# The SDK is not published, so the builder's own copy stands in for it.
if [ -f go.work ]; then
	go work edit -replace "$sdk=$SDK"
elif [ ! -f "$module/vendor/modules.txt" ]; then
	GOFLAGS="$GOFLAGS -mod=mod"
	if grep -qF "\"$sdk" /run/imports; then
		go mod edit -require "$sdk@v0.0.0" -replace "$sdk=$SDK" "$module/go.mod"
	fi
fi

cd "$MAIN" || exit
if [ -f /opt/souk/member.go ]; then cp /opt/souk/member.go souk_member.go; fi
: >/run/dependencies
if grep -qvF "\"$sdk" /run/imports || grep -qs . "$module/go.sum"; then
	# It downloads what the package needs. A module that lies in a folder is the bundle's own.
	# shellcheck disable=SC2016
	go list -deps -f '{{with .Module}}{{if (or .Replace .).Version}}{{$.ImportPath}}{{end}}{{end}}' . >/run/dependencies
fi

# Go touches each cached file that is an hour old, and the overlay would copy it for that.
date -s "@$(stat -c %Y /opt/go/cache/README)" >/dev/null
export GOCACHE=/opt/go/cache GOPROXY=off
if [ -n "${DEPENDENCIES:-}" ]; then
	xargs -r go build -v </run/dependencies
	mkdir -p "$LAYER$GOCACHE"
	find $GOCACHE -type f -newer $GOCACHE/README -printf '%P\n' | tar -c -C $GOCACHE -T - | tar -xm -C "$LAYER$GOCACHE"
	find "$LAYER" -path '*/cache/download/*.zip' -delete # They are unpacked.
else
	go build -v -ldflags='-s -w' -o "$LAYER$PROGRAM" .
	if [ "$(head -c 4 "$LAYER$PROGRAM" | tail -c 3)" != ELF ]; then
		echo "$MAIN is not a main package: check entrypoint in souk.yaml" >&2
		exit 1
	fi
	# Only a program that can call agent.Serve keeps this function.
	if grep -qF runtime.soukPark "$LAYER$PROGRAM"; then touch "$LAYER$PROGRAM$PARKS"; fi
fi
