# Against the latest policy.
name: latest
