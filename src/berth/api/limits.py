"""Input size limits. Each is far above realistic use, and prevents invalid input from exhausting memory."""

MIB = 2**20

MAX_CLUSTER_FILE_BYTES = 4096 * MIB
MAX_MANIFEST_FILE_BYTES = 256 * MIB
MAX_PIPED_BYTES = 1024 * MIB  # a pipe's size is only known by reading it
MAX_OBJECT_BYTES = 32 * MIB  # the API server accepts 3 MiB
MAX_ALIAS_BYTES = 128 * MIB  # the expanded size of all aliases in one YAML file
MAX_NESTING = 200
MAX_REPLICAS = 500_000  # of all workloads together; Kubernetes supports 150,000 pods
MAX_NODES = 50_000  # Kubernetes supports 5,000
MAX_ERRORS_SHOWN = 20

TOO_DEEP = f"nested deeper than the limit of {MAX_NESTING} levels"
OUT_OF_MEMORY = "too large for the memory that this process may use"
TOO_MANY_NODES = f"past berth's limit of {MAX_NODES:,} nodes"
TOO_MANY_REPLICAS = f"past berth's limit of {MAX_REPLICAS:,} replicas, for all workloads together"


def format_limit(size: int) -> str:
    return f"{size // (1024 * MIB)} GiB" if size >= 1024 * MIB else f"{size // MIB} MiB"
