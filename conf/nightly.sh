#!/usr/bin/env bash
# One night's jobs: conf/nightly.sh SETTINGS.toml
# SUBMIT may hold the spark-submit command with its options, as in conf/crontab.

status=0
for job in evaluate monitor report; do
    ${SUBMIT:-spark-submit} "$(dirname "$0")/../jobs/$job.py" --config "$1"
    code=$?
    case $code in
        0) ;;
        3) status=3 ;; # a check failed or an incident is open: the results are written, so go on
        *) exit $code ;;
    esac
done
exit $status
