#!/bin/bash
pytest --ctrf /logs/verifier/ctrf.json /tests/test_outputs.py
# Any other status is pytest's own failure. With no reward written, that is a broken rollout.
case $? in
    0) echo 1 > /logs/verifier/reward.txt ;;
    1) echo 0 > /logs/verifier/reward.txt ;;
esac
