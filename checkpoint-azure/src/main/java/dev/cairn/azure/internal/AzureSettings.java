package dev.cairn.azure.internal;

import com.azure.core.http.HttpClient;
import com.azure.core.http.okhttp.OkHttpAsyncHttpClientBuilder;
import com.azure.storage.blob.BlobContainerClient;
import com.azure.storage.blob.BlobServiceClientBuilder;
import com.azure.storage.common.policy.RequestRetryOptions;
import dev.cairn.internal.shared.Settings;
import dev.cairn.spi.Backend;
import dev.cairn.spi.Retries;
import dev.cairn.spi.StoreUri;
import dev.cairn.spi.Transfers;
import java.time.Duration;
import java.util.HashMap;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.ConcurrentSkipListSet;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;
import okhttp3.ConnectionPool;
import okhttp3.OkHttpClient;

/** The settings of a store on Azure, and the backend that they describe. */
public final class AzureSettings {
  private final StoreUri uri;
  private final Retries.Limits limits = new Retries.Limits();
  private final Account account;
  private int concurrency = 16;
  private int partSize = 8 << 20;

  public AzureSettings(StoreUri uri) {
    this.uri = uri;
    this.account = new Account(uri);
    Map<String, Consumer<String>> known = new HashMap<>(account.settings());
    known.put("concurrency", value -> concurrency(Settings.number(value)));
    known.put(
        "part_size",
        value ->
            partSize = Settings.within("The part size", Settings.size(value), 256 << 10, 1 << 30));
    uri.applySettings(limits.settingsWith(known));
  }

  public void concurrency(int count) {
    concurrency = Settings.within("The concurrency", count, 1, 256);
  }

  Backend open() {
    Duration whole = limits.timeout().multipliedBy(10);
    // Retries gives up on a stuck upload and says why, where OkHttp may say only "Socket closed".
    // So OkHttp's own limit comes later, and just frees the connection.
    Duration stuck = limits.timeout().plusSeconds(5);
    // A connection that the server has closed costs a try and a pause, so none stays idle for long.
    OkHttpClient plain =
        new OkHttpClient.Builder()
            .retryOnConnectionFailure(false)
            .connectionPool(new ConnectionPool(8 * concurrency, 3, TimeUnit.SECONDS))
            .build();
    HttpClient http =
        new OkHttpAsyncHttpClientBuilder(plain)
            .connectionTimeout(Duration.ofSeconds(10))
            .writeTimeout(stuck)
            .readTimeout(limits.timeout())
            .responseTimeout(whole)
            .build();
    RequestRetryOptions once = new RequestRetryOptions(null, 1, (Duration) null, null, null, null);
    return open(
        account.client(() -> new BlobServiceClientBuilder().httpClient(http).retryOptions(once)),
        false);
  }

  public Backend open(BlobContainerClient usersClient) {
    return open(usersClient, true);
  }

  private Backend open(BlobContainerClient client, boolean usersClient) {
    // Containers of different accounts may share a name, and marks must tell their roots apart.
    String owner =
        client.getAccountName() == null
            ? ""
            : "@" + client.getAccountName().toLowerCase(Locale.ROOT);
    StoreUri place = StoreUri.of("az", client.getBlobContainerName() + owner, uri.path());
    Container container =
        new Container(
            client,
            usersClient,
            limits.start(usersClient),
            place,
            account.sasToken(),
            new ConcurrentSkipListSet<>());
    return new AzureBackend(
        container, new Transfers(partSize, concurrency, container.retries()), concurrency);
  }
}
