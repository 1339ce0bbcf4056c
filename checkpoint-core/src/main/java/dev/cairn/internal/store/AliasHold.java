package dev.cairn.internal.store;

import dev.cairn.internal.format.Layout;
import java.io.IOException;
import java.util.List;
import java.util.Optional;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * The note by which one move of an alias keeps its checkpoint. It is written before the move, and
 * counts until that move has lost its number or has been followed by another. So no step of a move
 * has to come after it, and a kill leaves no checkpoint unprotected.
 */
record AliasHold(String alias, long number, String nonce) {
  private static final Pattern NOTE =
      Pattern.compile("alias-([0-9]{1,18})-([0-9a-f-]{36})-([\\w.-]+)");

  static Optional<AliasHold> parse(String note) {
    return Optional.of(NOTE.matcher(note))
        .filter(Matcher::matches)
        .map(name -> new AliasHold(name.group(3), Long.parseLong(name.group(1)), name.group(2)));
  }

  static List<AliasHold> on(OpenStore store, String id) throws IOException {
    return store.backend().names(Layout.notes(id)).stream()
        .flatMap(note -> parse(note).stream())
        .toList();
  }

  String key(String id) {
    return Layout.notes(id) + "alias-" + number + "-" + nonce + "-" + alias;
  }

  boolean counts(OpenStore store, String id) throws IOException {
    return new Aliases(store).mayPointAt(alias, number, id);
  }
}
