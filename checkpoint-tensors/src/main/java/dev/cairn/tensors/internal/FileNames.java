package dev.cairn.tensors.internal;

import dev.cairn.internal.shared.TensorFamilies;
import dev.cairn.tensors.MalformedTensorsException;
import java.io.IOException;
import java.util.HashSet;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.Set;
import java.util.SortedSet;
import java.util.TreeSet;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * The names of one family's files. The family {@code model} is one of:
 *
 * <ul>
 *   <li>{@code model.safetensors}
 *   <li>{@code model-00001-of-00002.safetensors} and so on, with {@code
 *       model.safetensors.index.json}, as Hugging Face shards whole tensors
 *   <li>{@code shard-00001-model-00001-of-00001.safetensors} and so on, as PyTorch DCP stores each
 *       rank's slices
 * </ul>
 */
public record FileNames(String family) {
  public static final String MODEL = "model";
  public static final String EXTENSION = ".safetensors";
  static final String INDEX = EXTENSION + ".index.json";

  /** The family of weights in another type. Its index has the variant's name at its end. */
  static final String VARIANT = "(?:model\\.(?:fp16|bf16|fp32)|diffusion_pytorch_model\\.[^./]+)";

  private static final String HEADERS = ".slice-headers";
  private static final Pattern NUMBERS =
      Pattern.compile(
          "(?s)(?:.*/)?(?:shard-(?<rank>[0-9]{5,9})-)?[^/]+-(?<number>[0-9]{5,9})-of-(?<count>[0-9]{5,9})\\.safetensors");
  private static final Pattern PICKLE =
      Pattern.compile("(?is).*\\.(bin|pt|pth|ckpt|pkl|pickle|distcp)");

  /** What a file's name says. The count is 0 for a family's only file. */
  record Parsed(String family, boolean slices, int count) {}

  static Optional<Parsed> parse(String name) {
    return name.endsWith(EXTENSION)
        ? TensorFamilies.byName(name)
            .map(
                family ->
                    new Parsed(family, part(name, "rank") >= 0, Math.max(0, part(name, "count"))))
        : Optional.empty();
  }

  /** Returns one of the numbers in a file's name, or -1. */
  private static int part(String name, String group) {
    Matcher file = NUMBERS.matcher(name);
    return file.matches() && file.group(group) != null ? Integer.parseInt(file.group(group)) : -1;
  }

  /**
   * Returns the families among these files. The shards that an index names belong to its family.
   */
  public static SortedSet<String> families(TensorFiles files) throws IOException {
    SortedSet<String> families = new TreeSet<>();
    Set<String> names = new HashSet<>(files.namesIn(""));
    for (String index : List.copyOf(names)) {
      if (index.endsWith(INDEX)) {
        families.add(index.substring(0, index.length() - INDEX.length()));
        try {
          names.removeAll(Set.copyOf(ShardIndex.read(files, index).shards().values()));
        } catch (MalformedTensorsException e) {
          // Opening that family says what is wrong with it.
        }
      }
    }
    names.forEach(name -> parse(name).ifPresent(file -> families.add(file.family())));
    return families;
  }

  /** Returns the rank that wrote a file of slices. It is negative for any other file. */
  static int rankOf(String name) {
    return part(name, "rank") - 1;
  }

  static int numberOf(String name) {
    return part(name, "number");
  }

  /** Refuses a family whose files would be taken for another's. */
  public static String checkFamily(String family) {
    if (!parse(family + EXTENSION).equals(Optional.of(new Parsed(family, false, 0)))
        || !new FileNames(family).owns(new FileNames(family).shard(1, 2))) {
      throw new IllegalArgumentException("'" + family + "' cannot name a family of tensors");
    }
    return family;
  }

  static boolean isPickle(String name) {
    return PICKLE.matcher(name).matches();
  }

  public static String directoryOf(String name) {
    return name.substring(0, name.lastIndexOf('/') + 1);
  }

  public static String baseOf(String name) {
    return name.substring(directoryOf(name).length());
  }

  /** Returns the family that a file belongs to by its name, unless that is one of pickles. */
  static Optional<String> familyOf(String name) {
    return TensorFamilies.byName(name)
        .filter(family -> !isPickle(family) || name.contains(EXTENSION));
  }

  /** Returns whether a file is one of this family's, by its name. */
  public boolean owns(String name) {
    return familyOf(name).equals(Optional.of(family));
  }

  public String single() {
    return family + EXTENSION;
  }

  public String index() {
    int dot = family.lastIndexOf('.');
    return baseOf(family).matches(VARIANT)
        ? family.substring(0, dot) + EXTENSION + ".index" + family.substring(dot) + ".json"
        : family + INDEX;
  }

  public String headers() {
    return family + HEADERS;
  }

  /** Takes the shard's number from 1. */
  public String shard(int number, int count) {
    return String.format(Locale.ROOT, "%s-%05d-of-%05d%s", family, number, count, EXTENSION);
  }

  public String slices(int rank, int number, int count) {
    String directory = directoryOf(family);
    return String.format(
        Locale.ROOT,
        "%sshard-%05d-%s",
        directory,
        rank + 1,
        shard(number, count).substring(directory.length()));
  }
}
