summary: Twice a matrix
module: ./double.py:SCENARIO
backends: ["./backends.py:good"]
dtype: fp32
shapes:
  - {rows: 4}
