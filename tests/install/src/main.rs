//! An application that uses each kind of key, on the empty cluster at `REDIS_URL`.

use hotsplit::{Claim, Client};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::connect([std::env::var("REDIS_URL")?]).await?;

    for text in ["old", "new"] {
        client.set("page", text).await?;
        for _ in 0..1000 {
            assert_eq!(client.get::<String>("page").await?, text);
        }
    }
    assert!(client.plan("page").await?.len() > 1);

    let views = client.counter("views");
    for _ in 0..100 {
        views.incr(2).await?;
    }
    assert_eq!(views.total().await?, Some(200));

    let coupons = client.stock("coupons");
    coupons.create(1).await?;
    assert_eq!(coupons.claim("ada", "order-1").await?, Claim::Granted);
    assert_eq!(coupons.claim("bob", "order-2").await?, Claim::SoldOut);

    let board = client.leaderboard("scores");
    board.add("ada", 3.0).await?;
    board.add("bob", 5.0).await?;
    assert_eq!(board.top(1).await?[0].member, "bob");

    println!("The value, the counter, the stock and the leaderboard all work.");
    Ok(())
}
