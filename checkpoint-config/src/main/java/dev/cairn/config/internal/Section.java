package dev.cairn.config.internal;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.HashSet;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.OptionalInt;
import java.util.Set;
import java.util.TreeSet;
import java.util.function.Predicate;
import org.yaml.snakeyaml.DumperOptions;
import org.yaml.snakeyaml.DumperOptions.ScalarStyle;
import org.yaml.snakeyaml.nodes.MappingNode;
import org.yaml.snakeyaml.nodes.Node;
import org.yaml.snakeyaml.nodes.NodeTuple;
import org.yaml.snakeyaml.nodes.ScalarNode;
import org.yaml.snakeyaml.nodes.SequenceNode;
import org.yaml.snakeyaml.nodes.Tag;

/**
 * One value of a configuration, read as a map or as text. Values are taken as typed, so quotes and
 * YAML's guesses at types make no difference. No message repeats a value, which may be a secret.
 */
public final class Section {
  private final String source;
  private final String name;
  private final Node node;

  Section(String source, String name, Node node) {
    this.source = source;
    this.name = name;
    this.node = node;
  }

  public boolean isMap() {
    return node instanceof MappingNode;
  }

  /** Returns this map with the entries of another added, where it has no value for their keys. */
  public Section over(Section defaults, Predicate<String> include) throws IOException {
    List<NodeTuple> merged = new ArrayList<>(entries());
    merged.removeIf(entry -> entry.getValueNode().getTag().equals(Tag.NULL));
    for (NodeTuple entry : defaults.entries()) {
      if (include.test(keyOf(entry)) && get(keyOf(entry)).isEmpty()) {
        merged.add(entry);
      }
    }
    return with(merged);
  }

  /** Returns a map in this one's place, with no entries. */
  public Section emptied() {
    return with(List.of());
  }

  private Section with(List<NodeTuple> entries) {
    return new Section(
        source,
        name,
        new MappingNode(
            Tag.MAP,
            true,
            entries,
            node.getStartMark(),
            node.getEndMark(),
            DumperOptions.FlowStyle.BLOCK));
  }

  public List<String> keys() throws IOException {
    return entries().stream().map(Section::keyOf).toList();
  }

  public IOException error(String problem) {
    return new IOException(
        source + ", line " + (node.getStartMark().getLine() + 1) + ": " + name + " " + problem);
  }

  private List<NodeTuple> entries() throws IOException {
    List<NodeTuple> entries = new ArrayList<>();
    collect(entries, new HashSet<>(), Collections.newSetFromMap(new IdentityHashMap<>()));
    return entries;
  }

  /**
   * Adds this map's entries, and then those that it merges in with {@code <<}. SnakeYAML can do
   * that too, but never ends on a map that merges itself.
   */
  private void collect(List<NodeTuple> entries, Set<String> overridden, Set<Node> visited)
      throws IOException {
    if (!(node instanceof MappingNode map)) {
      throw error("must be a map of 'key: value' lines");
    } else if (!visited.add(map)) {
      return;
    }
    List<Node> merged = new ArrayList<>();
    for (NodeTuple entry : map.getValue()) {
      if (entry.getKeyNode().getTag().equals(Tag.MERGE)) {
        Node value = entry.getValueNode();
        merged.addAll(value instanceof SequenceNode several ? several.getValue() : List.of(value));
      } else if (!overridden.contains(keyOf(entry))) {
        entries.add(entry);
      }
    }
    map.getValue().forEach(entry -> overridden.add(keyOf(entry)));
    for (Node other : merged) {
      new Section(source, "what '<<' merges in", other).collect(entries, overridden, visited);
    }
  }

  private static String keyOf(NodeTuple entry) {
    return entry.getKeyNode() instanceof ScalarNode key ? valueOf(key) : "";
  }

  /** Returns a value without the blanks around it. Those inside it stay as they are. */
  private static String valueOf(ScalarNode scalar) {
    boolean escapes = scalar.getScalarStyle() == ScalarStyle.DOUBLE_QUOTED;
    String typed = scalar.getValue();
    String value = escapes ? YamlReader.SLASH_ESCAPE.matcher(typed).replaceAll("$1") : typed;
    String spaced = YamlReader.blanksAsSpaces(value).stripLeading();
    return value.substring(value.length() - spaced.length()).substring(0, spaced.strip().length());
  }

  /** Returns the value of a key, unless that is absent or null. */
  public Optional<Section> get(String key) throws IOException {
    List<NodeTuple> found = entries().stream().filter(entry -> keyOf(entry).equals(key)).toList();
    if (found.size() > 1) {
      throw new Section(source, key, found.get(1).getKeyNode()).error("is given twice");
    }
    return found.stream()
        .map(NodeTuple::getValueNode)
        .filter(value -> !value.getTag().equals(Tag.NULL))
        .map(value -> new Section(source, key, value))
        .findAny();
  }

  void refuseKeysOtherThan(Collection<String> known) throws IOException {
    for (NodeTuple entry : entries()) {
      String key = keyOf(entry);
      if (!known.contains(key)) {
        throw keyError(
            entry, "is unknown here. Known keys: " + String.join(", ", new TreeSet<>(known)));
      }
    }
  }

  /** Refuses a key that has lost its indentation, and would be ignored where it stands. */
  void refuseMisplaced(Predicate<String> misplaced, String block) throws IOException {
    for (NodeTuple entry : entries()) {
      if (misplaced.test(keyOf(entry))) {
        throw keyError(entry, "counts only under '" + block + "'. Indent it there");
      }
    }
  }

  private IOException keyError(NodeTuple entry, String problem) {
    // In 'secret_key:abc', which lacks its space, all of that is the key.
    String shown = keyOf(entry).replaceFirst("(?s)[^\\p{L}\\p{N}_ -].*", "...");
    String called = "the key '" + shown.substring(0, Math.min(shown.length(), 60)) + "'";
    return new Section(source, called, entry.getKeyNode()).error(problem);
  }

  public String text() throws IOException {
    if (!(node instanceof ScalarNode scalar)) {
      throw error("must be a single value");
    }
    String text = valueOf(scalar);
    if (text.indexOf(0xFFFD) >= 0) {
      throw error("is not valid UTF-8. Save the file as UTF-8");
    } else if (text.matches("(?s)[“”‘’].*")) {
      throw error("has curly quotes. Use straight ones");
    }
    return text;
  }

  public Optional<String> text(String key) throws IOException {
    Optional<Section> value = get(key);
    String text = value.isEmpty() ? "" : value.get().text();
    return text.isEmpty() ? Optional.empty() : Optional.of(text);
  }

  String required(String key) throws IOException {
    return text(key).orElseThrow(() -> error("needs '" + key + "'"));
  }

  /** Returns a count, unless it is absent or this is no map. */
  public OptionalInt count(String key) throws IOException {
    Optional<String> text = isMap() ? text(key) : Optional.empty();
    text = text.map(typed -> typed.replaceFirst("^\\+", "").replaceFirst("\\.0*$", ""));
    if (text.isPresent() && !text.get().matches("[0-9]{1,9}")) {
      throw get(key).orElseThrow().error("must be a whole number, 0 or more");
    }
    return text.stream().mapToInt(Integer::parseInt).findAny();
  }

  public boolean flag(String key, boolean otherwise) throws IOException {
    String text = text(key).orElse(Boolean.toString(otherwise)).toLowerCase(Locale.ROOT);
    if (!text.matches("true|yes|on|false|no|off")) {
      throw get(key).orElseThrow().error("must be true or false");
    }
    return text.matches("true|yes|on");
  }
}
