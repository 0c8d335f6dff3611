# Defines the shell functions that a user's ~/.bashrc would have: `. shell_functions.bash conda module`.
# Each loads the real one on its first call, so the line may put the tool on the PATH or set it up itself before that.

__gpulock_missing() {
    echo "gpulock: $1 is a shell function, and its set-up was not found; start the line with: $2 &&" >&2
    return 127
}

# Prints the first of its arguments that is a file.
__gpulock_first() {
    local path
    for path; do
        [ -f "$path" ] && printf '%s\n' "$path" && return
    done
    return 1
}

__gpulock_find_conda() {
    local name=$1 root found=()
    for root in "${CONDA_EXE:+${CONDA_EXE%/*/*}}" "${MAMBA_ROOT_PREFIX-}" \
        {~,/opt}/{miniforge3,mambaforge,miniconda3,anaconda3,miniconda,conda} ~/.local; do
        [ -z "$root" ] || found+=("$root/bin/$name")
    done
    local exported=${MAMBA_EXE-}
    [ "$name" != conda ] || exported=${CONDA_EXE-}
    [ "${exported##*/}" = "$name" ] || exported=
    __gpulock_first "$exported" "$(type -P "$name")" "${found[@]}"
}

__gpulock_load_conda() {
    local program script
    if ! program=$(__gpulock_find_conda conda); then
        # Many who have only micromamba call it conda.
        __gpulock_find_conda micromamba >/dev/null ||
            __gpulock_missing conda "source /path/to/conda/etc/profile.d/conda.sh" || return
        __gpulock_load_mamba micromamba && conda() { micromamba "$@"; }
    elif script=$(__gpulock_first "${program%/*/*}/etc/profile.d/conda.sh"); then
        . "$script"  # unlike the hook, it does not activate the base environment
    else
        eval "$("$program" shell.bash hook)"
    fi
}

__gpulock_load_mamba() {
    local name=$1 program hook
    program=$(__gpulock_find_conda "$name") ||
        __gpulock_missing "$name" "eval \"\$(/path/to/$name shell hook -s bash)\"" || return
    if hook=$("$program" shell hook -s bash 2>/dev/null); then
        eval "$hook"
    else  # mamba 1 has no hook, and activates through conda
        __gpulock_load_conda && . "${program%/*/*}/etc/profile.d/mamba.sh"
    fi
}

__gpulock_load_module() {
    local script
    script=$(__gpulock_first "${MODULESHOME:+$MODULESHOME/init/bash}" /etc/profile.d/{z00_lmod,lmod,modules}.sh) ||
        __gpulock_missing module "source /path/to/modules/init/bash" || return
    . "$script"
}

__gpulock_load_spack() {
    local program script
    program=$(type -P spack)
    script=$(__gpulock_first {"${SPACK_ROOT-}","${program%/*/*}",~/spack}/share/spack/setup-env.sh) ||
        __gpulock_missing spack "source /path/to/spack/share/spack/setup-env.sh" || return
    . "$script"
}

__gpulock_load_pyenv() {
    local program
    program=$(__gpulock_first "$(type -P pyenv)" "${PYENV_ROOT:-$HOME/.pyenv}/bin/pyenv") ||
        __gpulock_missing pyenv "eval \"\$(/path/to/pyenv init -)\"" || return
    type -P pyenv >/dev/null || PATH=${program%/*}:$PATH
    eval "$("$program" init - --no-rehash bash)"
}

__gpulock_load_workon() {
    local script
    script=$(__gpulock_first "${VIRTUALENVWRAPPER_SCRIPT-}" "$(type -P virtualenvwrapper.sh)") ||
        __gpulock_missing workon "source /path/to/env/bin/activate" || return
    . "$script"
}

__gpulock_load() {
    unset -f "$1"
    case $1 in
        mamba | micromamba) __gpulock_load_mamba "$1" ;;
        ml) __gpulock_load_module ;;
        *) "__gpulock_load_$1" ;;
    esac
}

for __gpulock_name; do
    # One that the caller's shell has exported is the real one already.
    declare -F "$__gpulock_name" >/dev/null ||
        eval "$__gpulock_name() { __gpulock_load $__gpulock_name && $__gpulock_name \"\$@\"; }"
done
unset __gpulock_name
