#!/bin/bash
awk -F, 'NR > 1 { sum += $2 } END { print sum }' /app/sales.csv > /app/total.txt
