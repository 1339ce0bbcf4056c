package dev.cairn.tensors;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.cairn.Ranks;
import dev.cairn.RestoreScope;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.support.Child;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

@Tag("external")
class PyTorchTest {
  private static final List<TensorInfo> SLICED =
      List.of(TensorInfo.of("table", "F32", 11, 7), TensorInfo.of("ids", "I64", 9, 4, 3));
  private static final TensorInfo REPLICATED = TensorInfo.of("bias", "F32", 5);

  /** Saves along the first axis, or loads along the second and compares. */
  private static final String DCP =
      """
      import sys, torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
      from torch.distributed.device_mesh import init_device_mesh
      from torch.distributed.tensor import Shard, distribute_tensor

      mode, path = sys.argv[1:]
      dist.init_process_group("gloo")
      mesh = init_device_mesh("cpu", (dist.get_world_size(),))
      whole = {"table": torch.arange(77.0).reshape(11, 7), "ids": torch.arange(108).reshape(9, 4, 3)}
      if mode == "save":
          state = {name: distribute_tensor(value, mesh, [Shard(0)]) for name, value in whole.items()}
          state["bias"] = torch.arange(5.0)
          dcp.save(state, storage_writer=dcp.HuggingFaceStorageWriter(path, save_distributed=True))
      else:
          state = {name: distribute_tensor(-torch.ones_like(value), mesh, [Shard(1)]) for name, value in whole.items()}
          state["bias"] = torch.zeros(5)
          dcp.load(state, storage_reader=dcp.HuggingFaceStorageReader(path))
          assert all(torch.equal(state[name].full_tensor(), value) for name, value in whole.items())
          assert torch.equal(state["bias"], torch.arange(5.0))
          print("equal", flush=True)
      dist.barrier()
      dist.destroy_process_group()
      """;

  @TempDir Path directory;

  private static String torchrun(int ranks, List<String> command) throws IOException {
    List<String> launcher =
        List.of(
            "torchrun",
            "--nproc-per-node=" + ranks,
            "--master-addr=127.0.0.1",
            "--master-port=" + Child.freePort(),
            "--no-python");
    try (Child launch =
        Child.start(Map.of("GLOO_SOCKET_IFNAME", "lo"), Child.under(launcher, command))) {
      return launch.expect(0).out();
    }
  }

  /** One rank of a Java job, which does what the script does. */
  public static void main(String[] args) throws IOException {
    try (StorageManager storage = StorageManager.open(args[1]);
        Run run = Run.builder(storage, "job").build()) {
      Ranks ranks = run.ranks();
      int axis = args[0].equals("save") ? 0 : 1;
      List<TensorPart> expected = new ArrayList<>(List.of(Grids.whole(REPLICATED)));
      SLICED.forEach(
          tensor ->
              expected.add(
                  Grids.part(tensor, tensor.whole().split(axis, ranks.rank(), ranks.worldSize()))));
      if (axis == 0) {
        Slices.of(expected).saveOnAllRanks(run, 1, draft -> {});
        return;
      }
      List<TensorPart> parts =
          expected.stream().map(part -> TensorPart.allocate(part.tensor(), part.region())).toList();
      run.resumeOnAllRanks(
          found -> {
            Tensors.of(found).read(parts);
            return true;
          });
      System.out.println(parts.equals(expected) ? "equal" : "different");
    }
  }

  @Test
  void javaReadsWhatTwoRanksOfDcpWrote() throws IOException {
    Path written = directory.resolve("dcp");
    Path store = directory.resolve("store");
    torchrun(2, List.of("python", "-c", DCP, "save", written.toString()));
    try (StorageManager storage = StorageManager.open(store.toString());
        Run run = Run.builder(storage, "job").build()) {
      run.save(1, draft -> draft.addAll(written));
    }
    for (int ranks : List.of(1, 3, 5)) {
      assertThat(
              torchrun(ranks, Child.java(PyTorchTest.class, List.of(), "load", store))
                  .replace("\n", ""))
          .isEqualTo("equal".repeat(ranks));
    }
    Files.delete(written.resolve("shard-00001-model-00001-of-00001.safetensors"));
    assertThatThrownBy(() -> Tensors.of(written)).hasMessageContainingAll("no slice holds", "[0:");
  }

  @Test
  void dcpReadsWhatTwoRanksOfJavaWrote() throws IOException {
    torchrun(2, Child.java(PyTorchTest.class, List.of(), "save", directory));
    try (StorageManager storage = StorageManager.open(directory.toString());
        RestoreScope files = storage.restorePath(storage.list().get(0))) {
      for (int ranks : List.of(1, 3, 5)) {
        assertThat(
                torchrun(ranks, List.of("python", "-c", DCP, "load", files.path().toString()))
                    .replace("\n", ""))
            .isEqualTo("equal".repeat(ranks));
      }
    }
  }

  @Test
  void everyConversionIsPyTorchsOrRefusedWhereThatOverflows() throws IOException {
    String script =
        """
        import sys, torch
        from safetensors.torch import save_file

        torch.manual_seed(0)
        types = {"F64": torch.float64, "F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
        every = torch.arange(65536).to(torch.int16)
        bits = torch.randint(-2**31, 2**31, (1_000_000,), dtype=torch.int32)
        bits[:100_000] = bits[:100_000] & ~0xFFFF | 0x8000  # ties of bf16
        bits[100_000:200_000] = bits[100_000:200_000] & ~0x1FFF | 0x1000  # ties of f16
        bits[200_000:250_000] &= ~0x7F800000  # subnormals
        bits[250_000:260_000] |= 0x7F800000  # NaN
        floats = bits.view(torch.float32)
        floats[260_000:300_000] = torch.arange(-20_000, 20_000) * 2.0**-25  # subnormals of f16, and their ties
        floats[300_000:500_000] = torch.randn(200_000) * 10.0 ** torch.randint(-8, 6, (200_000,))
        doubles = floats.double() * (1 + torch.randint(-1, 2, (1_000_000,)).double() * 2.0**-40)
        sources = {"F16": every.view(torch.float16), "BF16": every.view(torch.bfloat16), "F32": floats, "F64": doubles}
        stored = {}
        for a, source in sources.items():
            for b in types:
                converted = source.to(types[b])
                overflows = converted.isinf() & source.isfinite()
                stored[f"from {a} {b}"], stored[f"to {a} {b}"] = source[~overflows], converted[~overflows]
                if overflows.any():
                    stored[f"over {a} {b}"] = source[overflows].abs().min().reshape(1)
        save_file(stored, sys.argv[1] + "/model.safetensors")
        """;
    Child.run(List.of("python", "-c", script, directory.toString()));
    Tensors tensors = Tensors.of(directory);
    assertThat(tensors.list()).hasSize(32 + 5);
    for (TensorInfo source : tensors.list()) {
      String name = source.name();
      String dtype = name.substring(name.lastIndexOf(' ') + 1);
      if (name.startsWith("over")) {
        assertThatThrownBy(() -> tensors.read(name, source.whole(), dtype))
            .hasMessageContaining("too large for " + dtype);
      } else if (name.startsWith("from")) {
        TensorPart theirs = Grids.read(tensors, name.replace("from", "to"));
        assertThat(
                Arrays.mismatch(bitsOf(tensors.read(name, source.whole(), dtype)), bitsOf(theirs)))
            .as(name)
            .isEqualTo(-1);
      }
    }
  }

  /** Which NaN PyTorch gives depends on the processor's instructions, so all count as one. */
  private static long[] bitsOf(TensorPart part) {
    int width = part.tensor().elementBits();
    long infinity =
        Map.of("BF16", 0x7F80L, "F16", 0x7C00L, "F32", 0x7F80_0000L, "F64", 0x7FF0L << 48)
            .get(part.tensor().dtype());
    ByteBuffer bytes = part.buffer();
    return IntStream.range(0, (int) part.region().elements())
        .mapToLong(
            i ->
                width == 16
                    ? bytes.getShort(2 * i)
                    : width == 32 ? bytes.getInt(4 * i) : bytes.getLong(8 * i))
        .map(bits -> (bits & ((1L << (width - 1)) - 1)) > infinity ? -1 : bits)
        .toArray();
  }
}
