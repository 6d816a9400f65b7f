# The headless OpenEnv server of Unity scenes. docs/unity.md says how to build and run it.
FROM python:3.14-slim

WORKDIR /source
COPY . .
# Only what serving needs, which leaves out gigabytes of training libraries.
RUN pip install --no-cache-dir --constraint constraints.txt \
        filelock grpcio gymnasium hydra-core numba openenv pettingzoo pillow \
        platformdirs protobuf psutil \
    && pip install --no-cache-dir --no-deps . \
    && useradd --create-home player \
    && mkdir -p players && mv players /players && chmod -R a+rX /players

USER player
WORKDIR /home/player
ENV UNITY_NO_GRAPHICS=1 UNITY_CACHE_DIR=/players
EXPOSE 8000
CMD ["footsies", "serve", "unity", "--host=0.0.0.0", "--port=8000"]
