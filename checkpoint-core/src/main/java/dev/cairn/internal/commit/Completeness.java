package dev.cairn.internal.commit;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.Manifest;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.task.Io;
import java.io.IOException;
import java.io.InputStream;
import java.nio.channels.Channels;
import java.util.Map;
import java.util.Optional;
import java.util.Scanner;
import java.util.Set;
import java.util.regex.MatchResult;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;

/**
 * Refuses files that show, by what is missing among them, that they are not what their script meant
 * to save. Each check throws {@link IllegalArgumentException}.
 */
public final class Completeness {
  private static final Pattern DCP_FILE = Pattern.compile("__[0-9]{1,9}_[0-9]{1,9}\\.distcp");
  private static final Pattern DCP_METADATA = Pattern.compile("(.*/)?(__[0-9]+)?\\.metadata");
  private static final Pattern HF_SHARD =
      Pattern.compile("((?:.*/)?)sharded/shard-(?!00001)[0-9]{5}-([^/]+\\.safetensors)");
  private static final Pattern FIRST_RANKS_SLICES =
      Pattern.compile("(.*/)?shard-00001-[^/]+-[0-9]{5}-of-[0-9]{5}\\.safetensors");
  private static final String ASYNC =
      "If the files are written in the background, as by async_save, wait for that first. In Python, hand its future to run.wait_for";

  private Completeness() {}

  /** An empty checkpoint would push a good one out of its run. */
  public static void checkNotEmpty(Set<String> files) {
    if (files.isEmpty()) {
      throw new IllegalArgumentException("The save wrote no file. " + ASYNC);
    }
  }

  /** Checks a checkpoint whose files are all in the store. */
  public static void check(OpenStore store, Manifest whole) throws IOException {
    checkDcp(
        whole.files().keySet(),
        name ->
            Channels.newInputStream(
                store
                    .backend()
                    .read(
                        Layout.file(whole.id(), name),
                        0,
                        whole.metadata().resources().getOrDefault(name, 0L) + 1)));
  }

  /** PyTorch's DCP writes {@code .metadata} last, and names every rank's files in it. */
  public static void checkDcp(Set<String> files, Io.Mapping<String, InputStream> open)
      throws IOException {
    Set<String> directories =
        files.stream()
            .filter(name -> name.endsWith(".distcp"))
            .map(Completeness::directoryOf)
            .collect(Collectors.toSet());
    Set<String> described =
        files.stream()
            .filter(DCP_METADATA.asMatchPredicate())
            .map(Completeness::directoryOf)
            .collect(Collectors.toSet());
    for (String directory : directories) {
      if (!described.contains(directory)) {
        throw new IllegalArgumentException(
            "There are .distcp files, but no %s.metadata. %s. If several ranks write, save on all ranks"
                .formatted(directory, ASYNC));
      } else if (files.contains(directory + ".metadata")) {
        checkListed(files, directory, open);
      }
    }
  }

  private static void checkListed(
      Set<String> files, String directory, Io.Mapping<String, InputStream> open)
      throws IOException {
    try (Scanner pickle = new Scanner(open.apply(directory + ".metadata"), ISO_8859_1)) {
      Optional<String> missing =
          pickle
              .findAll(DCP_FILE)
              .map(MatchResult::group)
              .filter(name -> !files.contains(directory + name))
              .findFirst();
      if (pickle.ioException() != null) {
        throw pickle.ioException();
      } else if (missing.isPresent()) {
        throw new IllegalArgumentException(
            "%s.metadata names %s, which is missing. If several ranks write, save on all ranks: all_ranks=True in Python. %s"
                .formatted(directory, missing.get(), ASYNC));
      }
    }
  }

  /**
   * Checks what the chief of several ranks saves by itself, for signs that it is one rank's share.
   *
   * @param before the files of the checkpoint that the job goes on from
   */
  public static void checkNotOneShare(Set<String> files, Set<String> before, int ranks) {
    Map<String, Long> earlier = countAlike(before);
    Map<String, Long> now = countAlike(files);
    boolean fewer = before.containsAll(files);
    for (String name : files) {
      boolean sliced =
          FIRST_RANKS_SLICES.matcher(name).matches()
              && files.stream().noneMatch(other -> other.contains("shard-00002-"));
      if (sliced
          || (fewer
              && earlier.getOrDefault(shapeOf(name), 0L)
                  == ranks * now.getOrDefault(shapeOf(name), 0L))) {
        throw new IllegalArgumentException(
            ("%s is one share of %s, and only the chief's files are stored. Save on all ranks:"
                    + " saveOnAllRanks in Java, or all_ranks=True in Python")
                .formatted(name, ranks));
      }
    }
  }

  private static Map<String, Long> countAlike(Set<String> files) {
    return files.stream()
        .collect(Collectors.groupingBy(Completeness::shapeOf, Collectors.counting()));
  }

  private static String shapeOf(String name) {
    return name.replaceAll("[0-9]+", "0");
  }

  /** Each rank has a directory of its own, so the chief can have consolidated only its slices. */
  public static void checkMerged(Set<String> files) {
    for (String name : files) {
      Matcher shard = HF_SHARD.matcher(name);
      if (shard.matches() && files.contains(shard.group(1) + shard.group(2))) {
        throw new IllegalArgumentException(
            ("%s was consolidated without %s, which another rank wrote. Leave out enable_consolidation."
                    + " 'cairn export' joins the slices")
                .formatted(shard.group(1) + shard.group(2), name));
      }
    }
  }

  private static String directoryOf(String name) {
    return name.substring(0, name.lastIndexOf('/') + 1);
  }
}
