# shellcheck shell=bash
# Bash completion for vidx. Commands and options come from its help, so they stay up to date.

_vidx() {
    local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} words=
    if [ "$COMP_CWORD" = 1 ] || [ "$previous" = help ]; then
        words="help $("$1" help | sed -n '/^Commands:/,/^$/s/^  \([a-z]*\) .*/\1/p')"
    elif [[ $current == -* ]]; then
        words=$("$1" help "${COMP_WORDS[1]}" 2>/dev/null | sed -n 's/^  \(-[a-z-]*\) .*/\1/p')
    else
        case $previous in
        plugin) words="list show new check" ;;
        -b | show) words=$("$1" plugin list --format tsv 2>/dev/null | sed 1d | cut -f 1 | uniq) ;;
        --format) words="table tsv json" ;;
        --scope) words="any same other" ;;
        esac
    fi
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}
complete -o default -F _vidx vidx
