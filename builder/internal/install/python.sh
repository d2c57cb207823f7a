# shellcheck shell=sh
# Runs in the build VM: installs a Python agent's dependencies, as $SOURCE lists them.
python=$(command -v python3)
packages=$LAYER$("$python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
mkdir -p "$packages" "$LAYER/usr/local"
export UV_NO_PROGRESS=1 UV_CACHE_DIR=/run/cache UV_PYTHON="$python" UV_PYTHON_DOWNLOADS=never

install() { uv pip install --target "$packages" "$@"; }

case $SOURCE in
requirements.txt) install --no-config --requirement requirements.txt ;;
pyproject.toml) install --no-editable --requirement pyproject.toml ;;
poetry.lock)
	if ! install --no-config --index-strategy unsafe-first-match --requirement /opt/souk/poetry-wanted.txt --constraint /opt/souk/poetry-locked.txt; then
		echo 'If poetry.lock does not match the dependencies in pyproject.toml, run "poetry lock", and deploy again'
		exit 1
	fi
	;;
uv.lock)
	# Exported, so that the locked versions come from the operator's index. Their hashes are checked,
	# which makes it safe to take each from whichever of the project's indexes has it.
	uv export --quiet --frozen --no-default-groups --no-emit-project --no-editable --emit-index-url --output-file locked.txt
	install --no-deps --index-strategy unsafe-first-match --requirement locked.txt
	if $CHECK_LOCK && ! install --quiet --dry-run --no-index --no-sources --requirement pyproject.toml 2>/run/unmet; then
		cat /run/unmet
		echo 'uv.lock does not match the dependencies in pyproject.toml: run "uv lock", and deploy again'
		exit 1
	fi
	;;
esac

if [ -d "$packages/bin" ]; then mv "$packages/bin" "$LAYER/usr/local/bin"; fi
rm -f "$packages/.lock"
scope=all
if [ -n "${EMULATED:-}" ]; then scope=likely; fi
cd /opt/souk && "$python" -S -m souk_runtime.bytecode "$packages" $scope
