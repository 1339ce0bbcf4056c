package dev.cairn.cli.internal.serve;

import dev.cairn.Collective;
import dev.cairn.internal.shared.LentCollective;
import java.io.IOException;
import java.util.Arrays;
import java.util.Base64;
import java.util.List;

/**
 * Has the script gather through its process group, which is faster than a store and outlasts an
 * outage.
 */
final class ScriptsCollective implements Collective, LentCollective {
  private final Script script;
  private boolean available;

  ScriptsCollective(Script script) {
    this.script = script;
  }

  /** Each request says whether the script has a group. */
  void heed(Request request) {
    available = request.flag("has_group");
  }

  @Override
  public boolean isAvailable() {
    return available;
  }

  @Override
  public List<byte[]> allGather(byte[] value) throws IOException {
    String all = script.ask("gather", out -> out.writeBinaryField("value", value)).text("values");
    return Arrays.stream(all.split(",", -1)).map(Base64.getDecoder()::decode).toList();
  }
}
