#!/bin/bash
# Each rank is another kind of wrapper.
set -eu
echo "rank $RANK"
case $RANK in
0) exec python -c 'print("replaced the shell")' ;;
1) python -c 'raise MemoryError' || { sleep 2; python -c 'print("the second try works")'; } ;;
2) python -c 'print("through a pipe")' 2>&1 | tee "tee.log" ;;
3) python -c 'print("in the background")' & wait ;;
4) PYTHONPATH=src:${PYTHONPATH:-} python -c 'import mine' ;;
5) trap '' TERM; trap 'kill 0' EXIT; python -I -c 'print("isolated")' ;;
6) python -c 'import sys; print(sys.path)' ;;
esac
