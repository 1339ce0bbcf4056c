package dev.cairn.cli.internal;

import dev.cairn.Checkpoint;
import dev.cairn.StorageManager;
import dev.cairn.tensors.TensorExport;
import dev.cairn.tensors.Tensors;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;

@Command(
    name = "export",
    description =
        "Writes a checkpoint's model as whole tensors: model.safetensors, or shards with an index, and the files that its loader needs. It overwrites nothing.",
    footer = "  cairn export s3://bucket/exp-7 latest ./model --dtype bf16")
final class Export extends Subcommand {
  private static final Map<String, String> TYPES =
      Map.of(
          "float64",
          "F64",
          "fp64",
          "F64",
          "float32",
          "F32",
          "fp32",
          "F32",
          "float16",
          "F16",
          "fp16",
          "F16",
          "half",
          "F16",
          "bfloat16",
          "BF16");

  @Parameters(index = "0", paramLabel = "STORE", description = STORE)
  private String store = "";

  @Parameters(index = "1", paramLabel = "ID", description = ID)
  private String id = "";

  @Parameters(
      index = "2",
      paramLabel = "DIR",
      description = "Where the files go. It is created if need be.")
  private Path directory = Path.of("");

  @Option(
      names = "--only",
      paramLabel = "GLOB",
      description = "Only the tensors whose names match. Repeatable.")
  private List<String> globs = new ArrayList<>();

  @Option(
      names = "--dtype",
      paramLabel = "f64|f32|f16|bf16",
      description = "Convert the floating-point tensors.")
  private @Nullable String dtype;

  @Option(
      names = "--max-shard",
      paramLabel = "SIZE",
      converter = Size.class,
      description = "The size of a file, such as 500MB or 2GiB. Default: 5GB.")
  private long maxShardBytes = 5_000_000_000L;

  @Option(
      names = "--family",
      paramLabel = "NAME",
      description =
          "Export these files as the model, such as critic.model. Default: model, or the only model.")
  private @Nullable String family;

  @Option(
      names = "--prefix",
      paramLabel = "TEXT",
      description =
          "Export the tensors whose names start with this, without it. Default: the model's key in a state dict of DCP's.")
  private @Nullable String prefix;

  @Option(names = "--optimizer", description = "Also export the optimizer's state.")
  private boolean optimizer;

  @Mixin private final Choice choice = new Choice();

  /** Reads a size, in which GB is a power of ten and GiB one of two, as for Hugging Face. */
  static final class Size implements CommandLine.ITypeConverter<Long> {
    private static final Pattern SIZE =
        Pattern.compile("(?i)([0-9]{1,15}(?:\\.[0-9]{1,9})?) *(?:([kmgt])(i)?)?b?");

    @Override
    public Long convert(String text) {
      Matcher size = SIZE.matcher(text.strip());
      if (size.matches()) {
        int power =
            size.group(2) == null ? 0 : "kmgt".indexOf(size.group(2).toLowerCase(Locale.ROOT)) + 1;
        long bytes =
            (long)
                (Double.parseDouble(size.group(1))
                    * Math.pow(size.group(3) == null ? 1000 : 1024, power));
        if (bytes > 0) {
          return bytes;
        }
      }
      throw new CommandLine.TypeConversionException(
          "'" + text + "' is not a size, such as 5GB or 512MiB");
    }
  }

  @Override
  public Integer call() throws IOException {
    try (StorageManager storage = open(store)) {
      return choice.read(storage, id, this::export);
    }
  }

  private int export(Checkpoint checkpoint) throws IOException {
    TensorExport export =
        TensorExport.of(checkpoint)
            .withOptimizer(optimizer)
            .maxShardBytes(maxShardBytes)
            .progress(terminal());
    Optional.ofNullable(family).ifPresent(export::family);
    Optional.ofNullable(prefix).ifPresent(export::prefix);
    if (dtype != null) {
      export.dtype(
          TYPES.getOrDefault(dtype.toLowerCase(Locale.ROOT), dtype.toUpperCase(Locale.ROOT)));
    }
    if (!globs.isEmpty()) {
      export.only(Globs.anyOf(globs, Globs::ofNames, tensorsIn(checkpoint), checkpoint));
    }
    export.writeTo(directory);
    return 0;
  }

  /** Returns the names among which a glob must match. */
  private List<String> tensorsIn(Checkpoint checkpoint) throws IOException {
    Set<String> all = Tensors.families(checkpoint);
    boolean isKnown = family != null || all.isEmpty() || all.contains("model");
    List<String> names = new ArrayList<>();
    for (String each : isKnown ? Set.of(Objects.toString(family, "model")) : all) {
      Tensors.of(checkpoint, each).list().forEach(tensor -> names.add(tensor.name()));
    }
    return names;
  }
}
